//! Generates the rows of the Star Schema Benchmark's five tables, with the paper's columns and cardinalities.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray};
use chrono::{Datelike, NaiveDate};
use fastrand::Rng;

const REGIONS: [(&str, [&str; 5]); 5] = [
    ("AFRICA", ["ALGERIA", "ETHIOPIA", "KENYA", "MOROCCO", "MOZAMBIQUE"]),
    ("AMERICA", ["ARGENTINA", "BRAZIL", "CANADA", "PERU", "UNITED STATES"]),
    ("ASIA", ["CHINA", "INDIA", "INDONESIA", "JAPAN", "VIETNAM"]),
    ("EUROPE", ["FRANCE", "GERMANY", "ROMANIA", "RUSSIA", "UNITED KINGDOM"]),
    ("MIDDLE EAST", ["EGYPT", "IRAN", "IRAQ", "JORDAN", "SAUDI ARABIA"]),
];
const COLORS: [&str; 12] = [
    "amber", "azure", "coral", "ebony", "green", "ivory", "khaki", "lilac", "olive", "peach", "slate",
    "white",
];
const DAYS: u64 = 2556;
/// Orders end on 1998-08-02, which leaves their commit dates inside the calendar.
const ORDER_DAYS: usize = 2406;

/// A table's rows are made from a range of keys and a seed, in pieces that do not depend on each other.
pub struct Table {
    pub name: &'static str,
    pub keys: fn(f64) -> u64,
    pub rows: fn(Range<u64>, f64, &mut Rng) -> Result<RecordBatch>,
}

pub const TABLES: [Table; 5] = [
    Table { name: "lineorder", keys: |scale| scaled(1_500_000, scale), rows: lineorder },
    Table { name: "customer", keys: customers, rows: customer },
    Table { name: "supplier", keys: suppliers, rows: supplier },
    Table { name: "part", keys: parts, rows: part },
    Table { name: "dates", keys: |_| DAYS, rows: dates },
];

fn scaled(at_scale_one: u64, scale: f64) -> u64 {
    (at_scale_one as f64 * scale).round().max(1.0) as u64
}

fn customers(scale: f64) -> u64 {
    scaled(30_000, scale)
}

fn suppliers(scale: f64) -> u64 {
    scaled(2_000, scale)
}

fn parts(scale: f64) -> u64 {
    scaled(200_000, if scale < 1.0 { scale } else { 1.0 + scale.log2().floor() })
}

fn integers<T>(rows: &[T], value: impl FnMut(&T) -> i32) -> ArrayRef {
    Arc::new(Int32Array::from_iter_values(rows.iter().map(value)))
}

fn texts<T, S: AsRef<str>>(rows: &[T], value: impl FnMut(&T) -> S) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(rows.iter().map(value)))
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn calendar() -> Vec<NaiveDate> {
    NaiveDate::from_ymd_opt(1992, 1, 1).unwrap_or_default().iter_days().take(DAYS as usize).collect()
}

fn date_key(date: &NaiveDate) -> i32 {
    date.year() * 10_000 + (date.month() * 100 + date.day()) as i32
}

fn dates(keys: Range<u64>, _: f64, _: &mut Rng) -> Result<RecordBatch> {
    let days = &calendar()[keys.start as usize..keys.end as usize];
    let formatted = |pattern| texts(days, |day| day.format(pattern).to_string());
    let weekday = |day: &NaiveDate| day.weekday().number_from_sunday() as i32;
    let season = |day: &NaiveDate| match day.month() {
        1..=3 => "Winter",
        4 | 5 => "Spring",
        6..=8 => "Summer",
        9 | 10 => "Fall",
        _ => "Christmas",
    };
    Ok(RecordBatch::try_from_iter([
        ("d_datekey", integers(days, date_key)),
        ("d_date", formatted("%B %-d, %Y")),
        ("d_dayofweek", formatted("%A")),
        ("d_month", formatted("%B")),
        ("d_year", integers(days, NaiveDate::year)),
        ("d_yearmonthnum", integers(days, |day| date_key(day) / 100)),
        ("d_yearmonth", formatted("%b%Y")),
        ("d_daynuminweek", integers(days, weekday)),
        ("d_daynuminmonth", integers(days, |day| day.day() as i32)),
        ("d_daynuminyear", integers(days, |day| day.ordinal() as i32)),
        ("d_monthnuminyear", integers(days, |day| day.month() as i32)),
        ("d_weeknuminyear", integers(days, |day| day.ordinal0() as i32 / 7 + 1)),
        ("d_sellingseason", texts(days, season)),
        ("d_lastdayinweekfl", integers(days, |day| (weekday(day) == 7).into())),
        (
            "d_lastdayinmonthfl",
            integers(days, |day| (day.day() == u32::from(day.num_days_in_month())).into()),
        ),
        (
            "d_holidayfl",
            integers(days, |day| [101, 501, 704, 1225].contains(&(date_key(day) % 10_000)).into()),
        ),
        ("d_weekdayfl", integers(days, |day| (2..=6).contains(&weekday(day)).into())),
    ])?)
}

/// The columns that customers and suppliers share. Each of 25 nations has 10 cities.
fn business(
    prefix: char,
    key: &str,
    title: &str,
    keys: Range<u64>,
    random: &mut Rng,
) -> Vec<(String, ArrayRef)> {
    let rows: Vec<_> = keys.map(|key| (key as i32 + 1, random.usize(..25))).collect();
    let nation = |place: usize| REGIONS[place / 5].1[place % 5];
    let columns = [
        (key, integers(&rows, |(key, _)| *key)),
        ("name", texts(&rows, |(key, _)| format!("{title}#{key:09}"))),
        (
            "address",
            texts(&rows, |_| (0..random.usize(10..=25)).map(|_| random.alphanumeric()).collect::<String>()),
        ),
        ("city", texts(&rows, |(_, place)| format!("{:9.9}{}", nation(*place), random.u8(..10)))),
        ("nation", texts(&rows, |(_, place)| nation(*place))),
        ("region", texts(&rows, |(_, place)| REGIONS[place / 5].0)),
        (
            "phone",
            texts(&rows, |(_, place)| {
                format!("{}-{}-{}", place + 10, random.u16(100..1000), random.u32(1_000_000..10_000_000))
            }),
        ),
    ];
    columns.map(|(name, column)| (format!("{prefix}_{name}"), column)).into()
}

fn customer(keys: Range<u64>, _: f64, random: &mut Rng) -> Result<RecordBatch> {
    let segments = ["AUTOMOBILE", "BUILDING", "FURNITURE", "HOUSEHOLD", "MACHINERY"];
    let segment = texts(&Vec::from_iter(keys.clone()), |_| pick(random, &segments));
    let columns = business('c', "custkey", "Customer", keys, random);
    Ok(RecordBatch::try_from_iter(columns.into_iter().chain([("c_mktsegment".to_owned(), segment)]))?)
}

fn supplier(keys: Range<u64>, _: f64, random: &mut Rng) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter(business('s', "suppkey", "Supplier", keys, random))?)
}

/// Each of 5 makers has 5 categories of 40 brands.
fn part(keys: Range<u64>, _: f64, random: &mut Rng) -> Result<RecordBatch> {
    let rows: Vec<_> = keys.map(|key| (key as i32 + 1, random.u8(1..=5), random.u8(1..=5))).collect();
    let words = |random: &mut Rng, lists: &[&[&str]]| {
        Vec::from_iter(lists.iter().map(|list| pick(random, list))).join(" ")
    };
    let kinds: [&[&str]; 3] = [
        &["ECONOMY", "LARGE", "MEDIUM", "PROMO", "SMALL", "STANDARD"],
        &["ANODIZED", "BRUSHED", "BURNISHED", "PLATED", "POLISHED"],
        &["BRASS", "COPPER", "NICKEL", "STEEL", "TIN"],
    ];
    let containers: [&[&str]; 2] =
        [&["JUMBO", "LG", "MED", "SM", "WRAP"], &["BAG", "BOX", "CAN", "CASE", "DRUM", "JAR", "PACK", "PKG"]];
    Ok(RecordBatch::try_from_iter([
        ("p_partkey", integers(&rows, |(key, ..)| *key)),
        ("p_name", texts(&rows, |_| words(random, &[&COLORS, &COLORS]))),
        ("p_mfgr", texts(&rows, |(_, maker, _)| format!("MFGR#{maker}"))),
        ("p_category", texts(&rows, |(_, maker, category)| format!("MFGR#{maker}{category}"))),
        (
            "p_brand1",
            texts(&rows, |(_, maker, category)| format!("MFGR#{maker}{category}{}", random.u8(1..=40))),
        ),
        ("p_color", texts(&rows, |_| pick(random, &COLORS))),
        ("p_type", texts(&rows, |_| words(random, &kinds))),
        ("p_size", integers(&rows, |_| random.i32(1..=50))),
        ("p_container", texts(&rows, |_| words(random, &containers))),
    ])?)
}

struct Line {
    order: i64,
    customer: i32,
    day: usize,
    priority: &'static str,
    order_total: i32,
    number: i32,
    part: i32,
    quantity: i32,
    discount: i32,
    tax: i32,
}

impl Line {
    /// Returns the price of one unit in cents, which depends on the part alone.
    fn unit_price(&self) -> i32 {
        90_000 + self.part / 10 % 20_001 + 100 * (self.part % 1000)
    }

    fn price(&self) -> i32 {
        self.unit_price() * self.quantity
    }

    fn revenue(&self) -> i32 {
        (i64::from(self.price()) * i64::from(100 - self.discount) / 100) as i32
    }
}

/// Generates the fact rows. Each key is an order of 1 to 7 lines.
fn lineorder(orders: Range<u64>, scale: f64, random: &mut Rng) -> Result<RecordBatch> {
    let [customers, suppliers, parts] = [customers, suppliers, parts].map(|count| count(scale) as i32);
    let mut lines: Vec<Line> = Vec::new();
    for order in orders {
        let (first, customer, day) = (lines.len(), random.i32(1..=customers), random.usize(..ORDER_DAYS));
        let priority = pick(random, &["1-URGENT", "2-HIGH", "3-MEDIUM", "4-NOT SPECIFIED", "5-LOW"]);
        for number in 1..=random.i32(1..=7) {
            let (part, quantity) = (random.i32(1..=parts), random.i32(1..=50));
            let (order, discount, tax) = (order as i64 + 1, random.i32(0..=10), random.i32(0..=8));
            lines.push(Line {
                order,
                customer,
                day,
                priority,
                order_total: 0,
                number,
                part,
                quantity,
                discount,
                tax,
            });
        }
        let order_total = lines[first..].iter().map(|line| line.revenue() / 100 * (100 + line.tax)).sum();
        lines[first..].iter_mut().for_each(|line| line.order_total = order_total);
    }
    let day_keys: Vec<_> = calendar().iter().map(date_key).collect();
    let ship_modes = ["AIR", "FOB", "MAIL", "RAIL", "REG AIR", "SHIP", "TRUCK"];
    Ok(RecordBatch::try_from_iter([
        ("lo_orderkey", Arc::new(Int64Array::from_iter_values(lines.iter().map(|line| line.order))) as _),
        ("lo_linenumber", integers(&lines, |line| line.number)),
        ("lo_custkey", integers(&lines, |line| line.customer)),
        ("lo_partkey", integers(&lines, |line| line.part)),
        ("lo_suppkey", integers(&lines, |_| random.i32(1..=suppliers))),
        ("lo_orderdate", integers(&lines, |line| day_keys[line.day])),
        ("lo_orderpriority", texts(&lines, |line| line.priority)),
        ("lo_shippriority", integers(&lines, |_| 0)),
        ("lo_quantity", integers(&lines, |line| line.quantity)),
        ("lo_extendedprice", integers(&lines, Line::price)),
        ("lo_ordtotalprice", integers(&lines, |line| line.order_total)),
        ("lo_discount", integers(&lines, |line| line.discount)),
        ("lo_revenue", integers(&lines, Line::revenue)),
        ("lo_supplycost", integers(&lines, |line| line.unit_price() * 6 / 10)),
        ("lo_tax", integers(&lines, |line| line.tax)),
        ("lo_commitdate", integers(&lines, |line| day_keys[line.day + random.usize(30..=90)])),
        ("lo_shipmode", texts(&lines, |_| pick(random, &ship_modes))),
    ])?)
}
