CREATE CUBE IF NOT EXISTS sales
FROM lineorder
  JOIN dates ON lo_orderdate = d_datekey
  JOIN customer ON lo_custkey = c_custkey
  JOIN supplier ON lo_suppkey = s_suppkey
  JOIN part ON lo_partkey = p_partkey
DIMENSIONS (
  d_year, d_yearmonthnum, d_yearmonth, d_weeknuminyear, lo_discount, lo_quantity,
  c_region, c_nation, c_city, s_region, s_nation, s_city, p_mfgr, p_category, p_brand1)
MEASURES (
  SUM(lo_revenue) AS revenue,
  SUM(lo_extendedprice * lo_discount) AS discounts,
  SUM(lo_revenue - lo_supplycost) AS profit)
CUBOIDS (
  (d_year, d_yearmonthnum, d_weeknuminyear, lo_discount, lo_quantity),
  (s_region, p_category, p_brand1, d_year),
  (c_region, s_region, c_nation, s_nation, d_year),
  (c_nation, s_nation, c_city, s_city, d_year),
  (c_city, s_city, d_year, d_yearmonth),
  (c_region, s_region, p_mfgr, d_year, c_nation, s_nation, p_category),
  (c_region, s_nation, p_category, d_year, s_city, p_brand1));
