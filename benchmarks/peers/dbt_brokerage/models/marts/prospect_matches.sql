{% set file = run_query("SELECT max(file) FROM glob('inbox/prospects_*.csv')")[0][0] if execute %}
SELECT p.prospect_id, p.income, min(c.customer_id) AS customer_id
FROM read_csv('{{ file }}', header = true, auto_detect = false, columns = {
    'prospect_id': 'BIGINT', 'last_name': 'TEXT', 'first_name': 'TEXT', 'postcode': 'TEXT', 'income': 'BIGINT'
}) AS p
LEFT JOIN (FROM {{ ref('dim_customer') }} WHERE valid_to IS NULL) AS c
    ON upper(c.last_name) = upper(p.last_name)
    AND upper(c.first_name) = upper(p.first_name)
    AND c.postcode = p.postcode
GROUP BY ALL
