WITH own AS (
    SELECT account_id::BIGINT AS account_id, "at"::TIMESTAMP AS valid_from,
        {{ carried('customer_id', 'account_id') }}::BIGINT AS customer_id, {{ carried('plan', 'account_id') }} AS plan
    FROM {{ ref('stg_actions') }} WHERE "on" = 'account'
    UNION ALL
    SELECT account_id, "at", customer_id, plan FROM {{ ref('stg_accounts') }}
),
states AS ({{ cascade('own', 'account_id', ref('dim_customer'), 'customer_id', 'tier') }})
{{ type_2('states', 'account', 'account_id', 'plan, customer_id, tier') }}
