WITH states AS (
    SELECT customer_id::BIGINT AS customer_id, "at"::TIMESTAMP AS valid_from,
        {% for column in ['first_name', 'last_name', 'email', 'postcode'] %}
            {{ carried(column, 'customer_id') }} AS {{ column }},
        {% endfor %}
        {{ carried('tier', 'customer_id') }}::BIGINT AS tier
    FROM {{ ref('stg_actions') }} WHERE "on" = 'customer'
)
{{ type_2('states', 'customer', 'customer_id', 'first_name, last_name, tier, email, postcode') }}
