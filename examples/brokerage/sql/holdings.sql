SELECT
    account_id,
    symbol,
    trade_id,
    placed_at,
    sum(CASE side WHEN 'buy' THEN quantity ELSE -quantity END) OVER (
        PARTITION BY account_id, symbol ORDER BY placed_at, trade_id
    )::BIGINT AS shares
FROM latest.trades
WHERE status = 'done'
