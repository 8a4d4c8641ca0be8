{# The rows of the files that this model has not loaded yet, each with its file's date as `day_sent`. #}
{% macro new_rows(pattern, columns, delimiter='|') %}
    {% set listing %}
        SELECT file FROM glob('inbox/{{ pattern }}')
        {% if is_incremental() %}
            WHERE regexp_extract(file, '\d{4}-\d\d-\d\d')::DATE > (
                SELECT coalesce(max(day_sent), '1900-01-01') FROM {{ this }}
            )
        {% endif %}
    {% endset %}
    {% set files = run_query(listing).columns[0].values() if execute else [] %}
    {% for file in files %}
        SELECT *, regexp_extract('{{ file }}', '\d{4}-\d\d-\d\d')::DATE AS day_sent
        FROM read_csv('{{ file }}', delim = '{{ delimiter }}', header = false, auto_detect = false, columns = {{ columns }})
        {{ 'UNION ALL' if not loop.last }}
    {% else %}
        SELECT {% for name, type in columns.items() %}NULL::{{ type }} AS "{{ name }}", {% endfor %}NULL::DATE AS day_sent
        WHERE false
    {% endfor %}
{% endmacro %}

{# Type 2 rows from a relation of states, which has `valid_from`. Equal neighbours are merged. #}
{% macro type_2(states, name, key, tracked) %}
    SELECT hash({{ key }}, valid_from) AS {{ name }}_sk, {{ key }}, {{ tracked }}, valid_from,
        lead(valid_from) OVER (PARTITION BY {{ key }} ORDER BY valid_from) AS valid_to
    FROM (
        FROM {{ states }}
        QUALIFY row({{ tracked }}) IS DISTINCT FROM lag(row({{ tracked }})) OVER (PARTITION BY {{ key }} ORDER BY valid_from)
    )
{% endmacro %}

{# The states of a child, cut again wherever its parent changes, with one attribute of that parent. #}
{% macro cascade(child, key, parent, parent_key, attribute) %}
    SELECT c.* EXCLUDE (valid_from), p.{{ attribute }}, greatest(c.valid_from, p.valid_from) AS valid_from
    FROM (SELECT *, lead(valid_from) OVER (PARTITION BY {{ key }} ORDER BY valid_from) AS until FROM {{ child }}) AS c
    JOIN {{ parent }} AS p ON p.{{ parent_key }} = c.{{ parent_key }}
        AND p.valid_from < coalesce(c.until, 'infinity') AND c.valid_from < coalesce(p.valid_to, 'infinity')
{% endmacro %}

{# An action's field, or else the last one stated. An empty text clears it. #}
{% macro carried(column, key) %}
    nullif(last_value({{ column }} IGNORE NULLS) OVER (PARTITION BY {{ key }} ORDER BY "at"), '')
{% endmacro %}

{% macro is_new(column='day_sent') %}
    {% if is_incremental() %}{{ column }} > (SELECT max(day_sent) FROM {{ this }}){% else %}true{% endif %}
{% endmacro %}
