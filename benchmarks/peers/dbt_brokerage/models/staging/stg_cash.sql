{{ new_rows('cash_*.txt', {'entry_id': 'BIGINT', 'account_id': 'BIGINT', 'booked_at': 'TIMESTAMP', 'amount': 'DECIMAL(12,2)'}) }}
