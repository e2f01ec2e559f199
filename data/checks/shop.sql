CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, city TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES customers, amount REAL);
INSERT INTO customers VALUES (1, 'Acme', 'Oslo'), (2, 'Birch', 'Lima'), (3, 'Cedar', 'Oslo');
INSERT INTO orders VALUES (1, 1, 40), (2, 2, 25), (3, 3, 15), (4, 1, 20), (5, 2, 5);
