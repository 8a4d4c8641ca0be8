WITH states AS (
    SELECT strptime(line[3:16], '%Y%m%d%H%M%S') AS valid_from, line[17:22]::BIGINT AS company_id,
        trim(line[23:46]) AS name, trim(line[47:58]) AS sector, trim(line[59:60]) AS rating
    FROM {{ ref('stg_wire') }} WHERE line LIKE 'CO%'
)
{{ type_2('states', 'company', 'company_id', 'name, sector, rating') }}
