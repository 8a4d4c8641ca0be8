{{ new_rows('accounts_*.txt', {
    'flag': 'TEXT', 'number': 'BIGINT', 'account_id': 'BIGINT', 'customer_id': 'BIGINT', 'plan': 'TEXT', 'at': 'TIMESTAMP'
}) }}
