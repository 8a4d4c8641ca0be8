"""Keywords that hint at the meaning of a file's or a column's name.

They cover English, French, German, Spanish, Italian and Dutch.
"""

import re


class Keywords:
    """A set of keywords. `name in keywords` is true if the name has one as a whole word, or its plural.

    For example, `"billing_postal_code" in POSTCODE`. Each keyword is a regular expression.
    """

    def __init__(self, alternatives: str) -> None:
        self._rule = re.compile(f"(?:^|_)(?:{'|'.join(alternatives.split())})(?:s|es|n|en)?(?:_|$)")

    def __contains__(self, name: str) -> bool:
        return self._rule.search(name) is not None


IDENTIFIER = Keywords("id uuid guid key")
CODE = Keywords(
    "code codigo codice ref reference sku ean upc gtin isbn symbol siren siret iban account matricule "
    "^no(?!_of) no$ nr$ num$ number$ numero [a-z]*nummer [a-z]{4,}nr$"
)
POSTCODE = Keywords("zip zipcode postal postcode plz cp$ cap$ postleitzahl")
ORDINAL = Keywords("line ligne zeile position pos seq sequence rank year annee jahr month mois week")
MONEY = Keywords(
    "price prix preis precio prezzo prijs amount montant betrag importe bedrag cost total revenue fee tax"
)
AMOUNT = Keywords("amount montant betrag importe importo bedrag umsatz debit credit")
BALANCE = Keywords("balance saldo solde kontostand")
ROW_NUMBER = Keywords("^(?:no|nr|n|num|number|row|line|ligne|zeile|pos|index|lfd)(?:_no|_nr|_number)?$")
QUANTITY = Keywords(
    "quantity qty quantite qte menge anzahl cantidad quantita aantal unit count nb weight duration"
)
FLAG = Keywords("^is ^has active actif enabled flag")
DAY = Keywords("date day jour [a-z]*datum fecha data birthday dob")
CHANGE_TIME = Keywords("updated modified changed last_update maj geandert")
OPERATION = Keywords("op operation action change_type")
LABEL = Keywords("name nom naam nombre nome title titre titel label libelle description bezeichnung")

PEOPLE = Keywords(
    "customer client kunde klant cliente employee employe mitarbeiter staff user utilisateur patient member "
    "membre contact person personne people student subscriber donor guest"
)
STAFF = Keywords("employee employe mitarbeiter staff")
STAFF_ROLE = Keywords("rep manager boss supervisor reports_to seller salesperson cashier vendeur")
BUYER = Keywords("customer client buyer")
GIVEN_NAME = Keywords(
    "first_?name last_?name surname full_name given_name family_name prenom vorname nachname"
)
ADDRESSEE = Keywords(
    "(?:bill|billing|ship|shipping|delivery)(?:_to)?_?name (?:ship|bill|sold)_to$ recipient$ destinataire$ "
    "(?:recipient|buyer|payer|payee|holder|cardholder|beneficiary)_name (?:card)?holder$ buyer$ "
    "(?:customer|client|kunden|klant)(?:name|naam)"
)
FREE_TEXT = Keywords("note comment remark message memo commentaire remarque bemerkung notiz opmerking")
BIRTH = Keywords("birth birthday birthdate dob born naissance geburtsdatum nacimiento")
PHONE = Keywords("phone telephone telefon telefono tel mobile fax")
CONTACT = Keywords(
    "e_?mail mail courriel address adresse adres direccion street rue strasse iban ssn passport ip"
)

EVENTS = Keywords(
    "sale order invoice ticket receipt payment transaction purchase booking shipment visit event movement "
    "return vente commande facture verkauf bestellung rechnung venta pedido factura"
)
STATEMENT = Keywords("bank statement ledger releve kontoauszug umsae?tze extracto movimenti afschrift")
LISTS = Keywords("stock inventory inventaire catalog catalogue bestand voorraad price_?list")
THINGS = Keywords(
    "customer client kunde product produit produkt article artikel item shop store magasin filiale branch "
    "supplier vendor seller region"
)


def is_code(name: str) -> bool:
    """True if the name suggests an identifier or a code, such as `customer_id` or `sku`."""
    return name in IDENTIFIER or name in CODE


def names_a_list(name: str) -> bool:
    """True if a source's name suggests things or people, such as `stock`, and not events."""
    return (
        name not in EVENTS and name not in STATEMENT and (name in LISTS or name in THINGS or name in PEOPLE)
    )


def stem(name: str) -> str:
    """Return the name without its identifier words: `customer` for `customer_id`."""
    return "_".join(word for word in name.split("_") if not is_code(word))


def singular(name: str) -> str:
    return re.sub(
        r"(?<=[^aeiou])ies$", "y", re.sub(r"(?<=ss|ch|sh)es$|(?<=x)es$|(?<![sui])(?<!ie)s$", "", name)
    )
