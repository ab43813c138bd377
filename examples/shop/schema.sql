CREATE TABLE IF NOT EXISTS products (
    tenant text NOT NULL,
    sku int NOT NULL,
    cents int NOT NULL,
    stock int NOT NULL CHECK (stock >= 0),
    PRIMARY KEY (tenant, sku)
);

CREATE TABLE IF NOT EXISTS orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant text NOT NULL,
    sku int NOT NULL,
    email text NOT NULL,
    tracking text,
    placed_at timestamptz NOT NULL DEFAULT now()
);

INSERT INTO products
SELECT tenant, sku, 100 * sku, 10
FROM unnest(ARRAY['acme', 'globex']) tenant, generate_series(1, 100) sku
ON CONFLICT (tenant, sku) DO UPDATE SET stock = excluded.stock;
