{{ new_rows('prices_*.txt', {
    'day': 'DATE', 'symbol': 'TEXT', 'close': 'DECIMAL(10,2)', 'high': 'DECIMAL(10,2)', 'low': 'DECIMAL(10,2)'
}) }}
