//! The SQL for the products that no test can reach, as their manuals give it.

use vdb_model::query::{Aggregate, Collation};
use vdb_model::{Expr, Native, Pushdown, Query};
use vdb_source_sql::DialectPushdown;

use super::*;
use Product::{Db2, Oracle, Other, SqlServer};

fn dialect(product: Product) -> OdbcDialect {
    OdbcDialect {
        product,
        quote: Some('"'),
        lock_timeout: Duration::from_millis(2500),
    }
}

/// A table whose only column, `a`, has this type.
fn table(ty: Type, type_name: &str) -> Arc<Table> {
    let native = Some(Native {
        type_name: type_name.into(),
        ..Native::default()
    });
    Arc::new(Table::new(
        "t",
        vec![Column {
            native,
            ..Column::new("a", ty)
        }],
    ))
}

fn term(product: Product, ty: Type, type_name: &str) -> Term {
    dialect(product).column(
        "a".into(),
        &Arc::new(table(ty, type_name).columns[0].clone()),
    )
}

fn sql(product: Product, query: &Query) -> String {
    DialectPushdown(Arc::new(dialect(product)))
        .explain(query)
        .unwrap()
}

fn aggregated(product: Product, function: Aggregate, table: &Arc<Table>) -> String {
    let mut query = Query::scan(table, 0..1);
    let args = std::mem::take(&mut query.select);
    let (collation, ty) = (Collation::CodePoint, Type::Numeric(None));
    query.select.push(Expr::Aggregate {
        function,
        args,
        distinct: false,
        collation,
        ty,
    });
    query.group_by = Some(Vec::new());
    sql(product, &query).split(" FROM").next().unwrap().into()
}

#[test]
fn each_product_limits_and_locks_in_its_own_words() {
    let select = |product, limit, lock| dialect(product).select("a FROM t", limit, lock);
    let lock = Some(Lock::Update);
    assert_eq!(select(SqlServer, Some(3), None), "SELECT TOP (3) a FROM t");
    assert_eq!(
        select(Oracle, Some(3), None),
        "SELECT a FROM t FETCH FIRST 3 ROWS ONLY"
    );
    assert_eq!(
        select(Oracle, Some(3), lock),
        "SELECT a FROM t FOR UPDATE WAIT 3"
    );
    assert_eq!(
        select(Db2, None, lock),
        "SELECT a FROM t WITH RS USE AND KEEP UPDATE LOCKS"
    );
    assert_eq!(
        dialect(SqlServer)
            .only_one("DELETE FROM t", "t", "a = ?")
            .unwrap(),
        "DELETE TOP (1) FROM t WHERE a = ?"
    );
}

#[test]
fn oracle_is_given_no_two_columns_of_one_name() {
    let mut query = Query::scan(&table(Type::Int4, "number"), 0..1);
    query.select.push(query.select[0].clone());
    query.limit = Some(1);
    assert_eq!(
        sql(Oracle, &query),
        r#"SELECT t0."a" c0, t0."a" c1 FROM "t" t0 FETCH FIRST 1 ROWS ONLY"#
    );
}

#[test]
fn large_objects_are_counted_without_being_an_aggregates_argument() {
    assert_eq!(
        aggregated(SqlServer, Aggregate::Count, &table(Type::Text, "ntext")),
        r#"SELECT COUNT_BIG(CASE WHEN t0."a" IS NOT NULL THEN 1 END)"#
    );
    assert_eq!(
        aggregated(Oracle, Aggregate::Count, &table(Type::Text, "clob")),
        r#"SELECT COUNT(CASE WHEN t0."a" IS NOT NULL THEN 1 END) c0"#
    );
}

#[test]
fn aggregates_neither_overflow_nor_lose_decimal_places() {
    assert_eq!(
        aggregated(SqlServer, Aggregate::Sum, &table(Type::Int4, "int")),
        r#"SELECT SUM(CAST(t0."a" AS decimal(38, 0)))"#
    );
    let prices = table(Type::Numeric(Some((5, 2))), "number");
    assert_eq!(
        aggregated(Oracle, Aggregate::Max, &prices),
        r#"SELECT TO_CHAR(MAX(t0."a"), '990.00') c0"#
    );
    assert_eq!(
        aggregated(Oracle, Aggregate::Sum, &prices),
        r#"SELECT TO_CHAR(SUM(t0."a"), '999999999999990.00') c0"#
    );
}

#[test]
fn text_is_sought_only_where_oracle_has_a_literal_for_it() {
    let name = term(Oracle, Type::Varchar(4000), "varchar2");
    let sought = |length| {
        let value = Value::text("x".repeat(length));
        dialect(Oracle)
            .narrow(&name, Comparison::Eq, &[value], "= 'x'")
            .is_some()
    };
    assert_eq!([0, 1, 4000, 4001].map(sought), [false, true, true, false]);
}

#[test]
fn a_row_is_found_by_the_values_that_were_read_from_it() {
    let find = |product, ty, name| dialect(product).find(&term(product, ty, name), "?");
    assert_eq!(
        find(SqlServer, Type::Timestamp, "datetime"),
        "a = CAST(? AS datetime)"
    );
    assert_eq!(
        find(Oracle, Type::Char(3), "char"),
        "a = CAST(? AS CHAR(3 CHAR))"
    );
    let same = |product, ty, name| dialect(product).same(&term(product, ty, name), "?");
    // The column's collation may find "a" and "A" equal.
    assert!(
        same(SqlServer, Type::Char(3), "char")
            .unwrap()
            .contains("varbinary")
    );
    assert_eq!(
        same(SqlServer, Type::Bytes, "image").unwrap(),
        "CAST(a AS varbinary(max)) = CAST(? AS varbinary(max))"
    );
    assert_eq!(
        same(SqlServer, Type::Timestamp, "datetime2").unwrap(),
        "CAST(a AS datetime2(6)) = ?"
    );
    assert!(same(Oracle, Type::Text, "clob").unwrap_err().hint.is_some());
}

#[test]
fn oracle_is_not_given_what_it_would_store_as_null() {
    let admits = |value, ty| dialect(Oracle).admit(value, &Column::new("a", ty)).is_ok();
    assert!(!admits(Value::text(""), Type::Text));
    assert!(!admits(Value::Bytes(Vec::new().into()), Type::Bytes));
    assert!(admits(Value::text(" "), Type::Text));
}

#[test]
fn a_row_of_defaults_is_spelt_as_each_product_takes_it() {
    let row = |product| dialect(product).default_row(&table(Type::Int4, "int"));
    assert_eq!(row(SqlServer), "DEFAULT VALUES");
    assert_eq!([row(Oracle), row(Db2)], [r#"("a") VALUES (DEFAULT)"#; 2]);
}

#[test]
fn an_unknown_product_is_sent_only_entry_level_sql() {
    let can = dialect(Other).capabilities();
    assert!(!can.joins && !can.order && !can.limit);
    let bare = OdbcDialect {
        quote: None,
        ..dialect(Other)
    };
    assert_eq!(
        [bare.quote("unit_1"), bare.quote("a; b")],
        ["unit_1", r#""a; b""#]
    );
}
