SELECT symbol, day FROM {{ ref('stg_prices') }} WHERE close NOT BETWEEN low AND high
