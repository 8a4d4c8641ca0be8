SELECT p.prospect_id, p.income, min(c.customer_id) AS customer_id
FROM latest.prospects AS p
LEFT JOIN latest.customers AS c
    ON upper(c.last_name) = upper(p.last_name)
    AND upper(c.first_name) = upper(p.first_name)
    AND c.postcode = p.postcode
GROUP BY ALL
