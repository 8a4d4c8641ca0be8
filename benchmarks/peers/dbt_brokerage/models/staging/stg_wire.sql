{{ new_rows('wire_*.txt', {'line': 'TEXT'}) }}
