WITH own AS (
    SELECT strptime(line[3:16], '%Y%m%d%H%M%S') AS valid_from, trim(line[17:24]) AS symbol,
        line[25:30]::BIGINT AS company_id, (line[31:38]::BIGINT * 0.01)::DECIMAL(8, 2) AS dividend
    FROM {{ ref('stg_wire') }} WHERE line LIKE 'SE%'
),
states AS ({{ cascade('own', 'symbol', ref('dim_company'), 'company_id', 'rating') }})
{{ type_2('states', 'security', 'symbol', 'dividend, company_id, rating') }}
