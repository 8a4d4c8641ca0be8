"""What `init` takes for personal data, and whose it says that it is."""

import random
import shutil
import tomllib

import pytest
from stdnum import ean, iban, luhn
from stdnum.nl import bsn
from traces import traces

from entrepot.api.discovery import init
from entrepot.discover.identifiers import recognise
from entrepot.project import read_project

CUSTOMERS = "customer_id,name,city\nC1,Ulmo Vask,Metz\nC2,Brix Onna,Lyon\nC3,Tavi Rell,Pau\n"
EMPLOYEES = "employee_id,first_name,last_name\nE1,Orla,Fenn\nE2,Quen,Dace\n"


def make(write, count=40):
    chance = random.Random(0)
    return [write(lambda n: "".join(chance.choices("0123456789", k=n))) for _ in range(count)]


def with_luhn(digits):
    return digits + luhn.calc_check_digit(digits)


def german_iban(digits):
    return f"DE{iban.calc_check_digits(f'DE00{digits}')}{digits}"


@pytest.mark.parametrize(
    ("holds", "values"),
    [
        ("card numbers", make(lambda d: with_luhn("4" + d(14)))),
        ("card numbers", ["3782 822463 10005", "5555-5555-5555-4444", "**** **** **** 4242"]),
        ("IBANs", make(lambda d: german_iban("37040044" + d(10)))),
        ("IBANs", ["GB82 WEST 1234 5698 7654 32", "cash"]),
        ("phone numbers", make(lambda d: "+33 6 12 " + d(6))),
        ("phone numbers", make(lambda d: f"01 42 {d(2)} {d(2)} {d(2)}")),
        ("phone numbers", make(lambda d: f"(212) 555-{d(4)}")),
        ("phone numbers", make(lambda d: "0612" + d(6))),
        ("e-mail addresses", ["ann@example.org"]),
        ("IP addresses", ["192.0.2.1", "10.1.0.7", "2001:db8::1"]),
        ("national numbers", make(lambda d: f"21{d(1)}-4{d(1)}-1{d(3)}")),
        ("national numbers", list(filter(bsn.is_valid, make(lambda d: "1" + d(8), 200)))),
        ("national numbers", ["RCCMNL83S18D969H", "RSSMRA85T10A562S"]),
        ("street addresses", ["1 Zorb Street", "12 rue des Lilas"]),
        ("street addresses", ["Theodor-Heuss-Straße 34", "Kerkstraat 7a"]),
        ("street addresses", ["Calle Mayor 3", "Via Roma, 15"]),
        (None, [str(4000000000000000 + n) for n in range(40)]),
        (None, [f"{n:010}" for n in range(301234500, 301234540)]),
        (None, make(lambda d: "1" + d(8))),
        (None, make(lambda d: "212" + d(7))),
        (None, make(lambda d: (code := "40" + d(10)) + ean.calc_check_digit(code))),
        (None, make(lambda d: with_luhn("4" + d(12)))),  # SIRET
        (None, make(lambda d: f"{d(4)}-{d(4)}-{d(2)}")),
        (None, make(lambda d: f"+{d(4)}.{d(2)}")),
        (None, make(lambda d: f"DE{d(20)}")),
        (None, ["1.4.0.12", "2.0.1.7", "12.1.0.2"]),
        (None, ["10:30:00", "2 m cable", "500 GB hard drive", "1 TB flash drive", "8 Mile", "6 pack"]),
        (None, []),
    ],
)
def test_values_are_recognised_and_look_alikes_are_not(holds, values):
    assert recognise(values, may_be_numbers=True) == holds


def proposed(site, **files):
    """Return the proposed project file, once Entrepot has accepted it."""
    for name, content in files.items():
        site.deliver(f"{name}.csv", content)
    site.proposal = init(site.folder / "inbox", project=site.folder)
    site.model = read_project(site.folder / "entrepot.toml")
    site.doubts = " ".join(site.proposal.doubts)
    return tomllib.loads(site.proposal.text)


def owners(site, source):
    """Return whom each personal column belongs to, as erasure will see it."""
    scope = site.model.erasure_scopes.get(source)
    return (
        {c: "?" if o.undecided else ",".join(o.names) for c, o in scope.personal_values.items()}
        if scope
        else {}
    )


def table(header, *columns):
    return "\n".join([header, *(",".join(map(str, row)) for row in zip(*columns, strict=False))]) + "\n"


@pytest.mark.slow
def test_columns_whose_names_say_nothing_are_known_by_their_values(site):
    count, names = 30, ["Ulmo Vask", "Brix Onna", "Tavi Rell"] * 10
    columns = {
        "payment_id": [f"P{n}" for n in range(count)],
        "customer_id": ["C1", "C2", "C3"] * 10,
        "paid_on": ["2026-03-01"] * count,
        "a": make(lambda d: with_luhn("37" + d(12))),
        "b": make(lambda d: german_iban("37040044" + d(10))),
        "c": [name.upper() for name in names],
        "d": [f"Rent {name.split()[1]}" for name in names],
        "e": [f"left it behind door {n}" for n in range(count)],
        "order_no": list(filter(bsn.is_valid, make(lambda d: "1" + d(8), 500))),
        "sku": make(lambda d: "0612" + d(6)),
        "amount": make(lambda d: f"{d(3)}.{d(2)}"),
        "state": ["paid in full", "paid in part"] * 15,
        "phone_calls": range(count),
        "card_type": ["Visa Debit", "Master Card"] * 15,
    }
    project = proposed(site, customers=CUSTOMERS, payments=table(",".join(columns), *columns.values()))
    assert list(owners(site, "payments")) == list("abcde")
    assert project["facts"]["payments"]["measures"] == ["amount"]
    assert project["facts"]["payments"]["degenerate"] == [
        "order_no",
        "sku",
        "state",
        "phone_calls",
        "card_type",
    ]
    assert "holds card numbers" in site.proposal.text
    assert "# free text: remove personal" in site.proposal.text
    site.run()
    site.warehouse.erase("customers", "C1")
    assert traces(site, ["Vask", "VASK", columns["a"][0], columns["b"][0], "behind door 27"]) == []
    assert site.value("SELECT count(e) FROM latest.payments") == 20


@pytest.mark.parametrize(
    "header",
    [
        "ship_to,billing_street,billing_zip,billing_city",
        "destinataire,adresse_livraison,code_postal,ville",
        "Empfänger,Straße,PLZ,Ort",
        "destinatario,dirección,cp,ciudad",
        "intestatario,indirizzo,cap,città",
        "ontvanger,straat,postcode,woonplaats",
    ],
)
def test_an_address_is_personal_in_all_its_columns_and_the_city_stays_in_the_star(site, header):
    orders = f"order_id,customer_id,day,{header},store_city\nO1,C1,2026-03-01,Aa,Bb,01000,Cc,Dd\n"
    project = proposed(site, customers=CUSTOMERS, orders=orders)
    address = list(project["sources"]["orders"]["columns"])[3:7]
    assert list(owners(site, "orders")) == address
    assert project["facts"]["orders"]["degenerate"] == [address[3], "store_city"]
    assert project["dimensions"]["customer"]["track"] == ["city"]


def test_what_a_flat_export_repeats_for_a_shop_or_a_product_is_nobodys(site):
    rows = [
        f"S{n},2026-03-01,C{n % 7},c{n % 7}@example.org,B{n % 2},{n % 2 + 1} High Street,"
        f"P{n % 12},Fine {'abcdefghijkl'[n % 12] * 3} soap,9.50"
        for n in range(20)
    ]
    header = "sale_id,day,customer_id,email,branch_id,address,stock_code,description,amount"
    project = proposed(site, sales="\n".join([header, *rows]))
    assert owners(site, "sales") == {"email": "customer_id"}
    assert project["dimensions"]["stock"]["overwrite"] == ["description"]


@pytest.mark.slow
def test_an_orders_address_is_the_customers_and_not_the_salespersons(site):
    proposed(
        site,
        customers=CUSTOMERS,
        employees=EMPLOYEES,
        stores="store_id,manager_id,address,contact_name\nS1,E1,5 Market Road,Ida\n",
        orders="order_id,customer_id,employee_id,store_id,day,ship_address,signed,driver_phone\n"
        "O1,C1,E1,S1,2026-03-01,1 Elm Street,Orla Fenn,5550101\n"
        "O2,C2,E2,S1,2026-03-01,2 Oak Lane,Q. Dace,5550102\n",
        order_lines="order_id,line,gift_message,quantity\nO1,1,for Mum,1\nO2,1,,2\n",
        timesheets="sheet_id,employee_id,approved_by,note\nT1,E1,E2,at the dentist\nT2,E2,E1,\n",
    )
    assert owners(site, "orders") == {"ship_address": "customer_id", "signed": "employee_id"}
    assert owners(site, "order_lines") == {"gift_message": "order_id"}
    assert owners(site, "timesheets") == {"note": "employee_id"}
    assert owners(site, "stores") == {}
    assert "do not show whose: contact_name." in site.doubts
    assert "do not show whose: driver_phone." in site.doubts
    site.run()
    site.warehouse.erase("employees", "E1")
    assert site.value("SELECT count(ship_address) FROM latest.orders") == 2
    assert traces(site, ["Fenn", "dentist"]) == []


def test_a_sale_is_not_the_salespersons_even_where_it_names_nobody_else(site):
    orders = "order_id,employee_id,day,ship_address\nO1,E1,2026-03-01,1 Elm Street\n"
    project = proposed(site, employees=EMPLOYEES, orders=orders)
    assert project["sources"]["orders"]["columns"]["employee_id"]["owner"] is False
    assert "do not show whose: ship_address." in site.doubts


def test_a_flat_export_has_a_subject_for_each_person(site):
    header = "sale_id,day,cashier_id,cashier_name,customer_id,customer_name,note"
    proposed(site, sales=f"{header}\nS1,2026-03-01,E1,Orla,C1,Ulmo,fragile\n")
    expected = {"cashier_name": "cashier_id", "customer_name": "customer_id", "note": "customer_id"}
    assert owners(site, "sales") == expected


def test_the_owner_stays_open_where_names_and_values_cannot_tell(site):
    transfers = (
        "transfer_id,payer_id,payee_id,payer_iban,shown_as,memo\n"
        "T1,C1,C2,X1,Brix Onna,rent\nT2,C2,C3,X2,Tavi Rell,gift\nT3,C3,C1,X3,Ulmo Vask,loan\n"
    )
    proposed(site, customers=CUSTOMERS, transfers=transfers)
    assert owners(site, "transfers") == {"payer_iban": "payer_id", "shown_as": "payee_id", "memo": "?"}
    assert 'Set belongs_to = "payer_id" or "payee_id"' in site.doubts


@pytest.mark.parametrize(("paid_by", "owner"), [("C1 C2 C3", "customer_id"), ("C2 C3 C1", "?")])
def test_two_paths_are_one_if_they_reach_the_same_person(site, paid_by, owner):
    invoices = ["I1", "I2", "I3"]
    proposed(
        site,
        customers=CUSTOMERS,
        invoices=table("invoice_id,customer_id", invoices, ["C1", "C2", "C3"]),
        payments=table(
            "payment_id,invoice_id,customer_id,note", ["P1", "P2", "P3"], invoices, paid_by.split(), "xyz"
        ),
    )
    assert owners(site, "payments") == {"note": owner}


@pytest.mark.slow
def test_accounts_are_their_holders_but_products_are_not_their_admirers(site):
    proposed(
        site,
        customers=CUSTOMERS,
        accounts="account_id,iban\nA1,X1\nA2,X2\n",
        customer_accounts="account_id,customer_id\nA1,C1\nA1,C2\nA2,C2\n",
        entries="entry_id,account_id,memo\nN1,A1,rent\nN2,A2,gift\n",
        products="product_id,description\nP1,a very fine soap\nP2,a rather dull brush\n",
        wishes="product_id,customer_id\nP1,C1\nP1,C2\nP2,C2\n",
        clubs="club_id,phone\nK1,5550101\nK2,5550102\n",
        fans="club_id,customer_id\nK1,C1\nK1,C2\nK2,C2\n",
    )
    assert owners(site, "accounts") == {"iban": "customer_accounts"}
    assert owners(site, "entries") == {"memo": "account_id"}
    assert owners(site, "products") == owners(site, "clubs") == {}
    assert 'clubs: If its rows are people\'s own, set belongs_to = "fans"' in site.doubts


def test_a_table_of_addresses_is_that_of_the_people_who_cite_it(site):
    proposed(
        site,
        addresses="address_id,street,city\nD1,Elm,Metz\nD2,Oak,Pau\n",
        customers="customer_id,name,address_id\nC1,Ulmo,D1\n",
        stores="store_id,address_id\nS1,D2\n",
        orders="order_id,customer_id,address_id,note\nO1,C1,D1,ring\n",
    )
    assert owners(site, "addresses") == {"street": "customers", "city": "customers"}
    assert owners(site, "orders") == {"note": "customer_id"}
    assert "stores" not in site.model.owner_model.owned_hubs


def test_a_clinics_doctors_are_people_and_a_diagnosis_is_the_patients(site):
    site.deliver(
        "patients.csv",
        "patient_no,full_name,nhs_number\nP1,Zelda Quorn,943 476 5919\nP2,Ines Vartan,401 023 2137\n",
    )
    site.deliver("doctors.csv", "doctor_id,name,supervisor_id\nD1,Hector Plumb,\nD2,Mona Drizzle,D1\n")
    site.deliver(
        "visits_2026-03-01.csv",
        "visit_id,patient_no,doctor_id,diagnosis,fee\nV1,P1,D1,gout,10\nV2,P2,D1,flu,20\nV3,P2,D2,flu,5\n",
    )
    init(site.folder / "inbox", project=site.folder)
    site.run()
    site.warehouse.erase("doctors", "D1")
    site.warehouse.erase("patients", "P1")
    assert site.rows("SELECT doctor_id, supervisor_id FROM latest.doctors") == [("D2", None)]
    assert site.rows("SELECT diagnosis FROM latest.visits ORDER BY visit_id") == [(None,), ("flu",), ("flu",)]
    assert traces(site, ["Plumb", "943 476 5919", "gout"], []) == []


def test_chinook(site, shared):
    shutil.copytree(shared / "chinook", site.folder / "inbox")
    project = proposed(site)
    billing = ["billing_address", "billing_city", "billing_postal_code"]
    assert owners(site, "invoice") == dict.fromkeys(billing, "customer_id")
    marked = {n for n, s in site.model.sources.items() if any(c.personal for c in s.columns.values())}
    assert marked == {"customer", "employee", "invoice"}
    assert project["dimensions"]["customer"]["track"] == ["company", "city", "state", "country"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_any_web_of_references_gives_a_valid_project(site, seed):
    chance = random.Random(seed)
    names = chance.sample(
        ["customer", "employee", "order", "account", "holder", "store", "address", "case"], 5
    )
    extras = ["email", "note", "iban", "city", "driver_name", "user_id", "agent_id", "agent_phone", "name"]
    files = {}
    for name in names:
        cited = chance.sample(names, chance.randint(0, 3))
        columns = {f"{name}_id": [f"{name}{n}" for n in range(4)]}
        for other in cited:
            role = "parent_" * (other == name) or chance.choice(["", "", "second_"])
            columns[f"{role}{other}_id"] = [f"{other}{chance.randrange(4)}" for _ in range(4)]
        columns |= {extra: [f"{extra[0]}x{n}" for n in range(4)] for extra in chance.sample(extras, 3)}
        if chance.random() < 0.3:
            del columns[f"{name}_id"]
            columns["day"] = [f"2026-03-0{n // 2 + 1}" for n in range(4)]
        files[name] = table(",".join(columns), *columns.values())
    proposed(site, **files)
    for name, scope in site.model.erasure_scopes.items():
        if any(owner.undecided for owner in scope.personal_values.values()):
            assert f"{name}: The samples do not show whose" in site.doubts
