CREATE CUBE pricing FROM lineitem
DIMENSIONS (l_returnflag, l_linestatus, l_shipdate, l_discount, l_quantity)
MEASURES (
  SUM(l_quantity), AVG(l_quantity), AVG(l_extendedprice), AVG(l_discount), SUM(l_extendedprice * l_discount),
  SUM(l_extendedprice * (1 - l_discount)), SUM(l_extendedprice * (1 - l_discount) * (1 + l_tax)))
CUBOIDS ((l_returnflag, l_linestatus, l_shipdate), (l_discount, l_shipdate, l_quantity));

CREATE CUBE local_trade
FROM lineitem
  JOIN orders ON l_orderkey = o_orderkey
  JOIN customer ON o_custkey = c_custkey
  JOIN supplier ON l_suppkey = s_suppkey
  JOIN nation ON s_nationkey = n_nationkey
  JOIN region ON n_regionkey = r_regionkey
DIMENSIONS (r_name, n_name, s_nationkey, c_nationkey, date_trunc('month', o_orderdate) AS order_month)
MEASURES (SUM(l_extendedprice * (1 - l_discount)));

CREATE CUBE shipping FROM lineitem JOIN orders ON l_orderkey = o_orderkey
DIMENSIONS (
  l_shipmode, o_orderpriority, date_trunc('month', l_receiptdate) AS receipt_month,
  l_commitdate < l_receiptdate AS arrived_late, l_shipdate < l_commitdate AS left_early);

CREATE CUBE promotion FROM lineitem JOIN part ON l_partkey = p_partkey
DIMENSIONS (date_trunc('month', l_shipdate) AS ship_month, p_type)
MEASURES (SUM(l_extendedprice * (1 - l_discount)));
