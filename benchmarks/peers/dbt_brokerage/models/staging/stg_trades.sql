{% set columns = {
    'trade_id': 'BIGINT', 'placed_at': 'TIMESTAMP', 'changed_at': 'TIMESTAMP', 'status': 'TEXT', 'side': 'TEXT',
    'account_id': 'BIGINT', 'symbol': 'TEXT', 'quantity': 'BIGINT', 'price': 'DECIMAL(10,2)', 'fee': 'DECIMAL(10,2)'
} %}
SELECT 'I' AS flag, 0::BIGINT AS number, * FROM ({{ new_rows('trade_dump_*.txt', columns) }})
UNION ALL
FROM ({{ new_rows('trades_*.txt', dict(flag='TEXT', number='BIGINT', **columns)) }})
