import java.math.BigDecimal;
import java.sql.*;
import java.util.*;

/** Prints what the MariaDB JDBC driver sees, as "name: value" lines. */
public class MariaDbCheck extends JdbcCheck {
    public static void main(String[] arguments) throws Exception {
        String url = arguments[0], byCity = arguments[1], everyType = arguments[2], endless = arguments[3];
        try (Connection connection = DriverManager.getConnection(url, "ann", "any")) {
            Statement statement = connection.createStatement();
            for (String sql : Arrays.copyOfRange(arguments, 4, arguments.length)) {
                statement.execute(sql);
            }
            show("totals", rows(statement.executeQuery(byCity), "city", "total"));
            statement.setMaxRows(1);
            show("first", rows(statement.executeQuery(byCity), "city"));
            statement.setMaxRows(0);
            statement.execute("SET cube.routing = auto");

            readValues(connection.prepareStatement(everyType).executeQuery());
            browse(connection.getMetaData());
            reexecute(connection);
            writeBatch(connection);
            readAwkwardResults(connection);
            String escapes = "SELECT {fn ucase('ö')} AS a, {d '2024-02-29'} AS b, {ts '2024-02-29 01:02:03'} AS c";
            show("escapes", rows(statement.executeQuery(escapes), "a", "b", "c"));
            show("missing", codes(statement, "SELECT * FROM nowhere"));
            show("cancel", kill(statement, endless));
            statement.setQueryTimeout(1);
            show("timeout", codes(statement, endless));
            show("valid", connection.isValid(60) + " " + connection.getCatalog());
        }
    }

    static String codes(Statement statement, String sql) {
        try {
            statement.executeQuery(sql).next();
            return "none";
        } catch (SQLException error) {
            return error.getErrorCode() + " " + error.getSQLState();
        }
    }

    static void readValues(ResultSet result) throws SQLException {
        ResultSetMetaData columns = result.getMetaData();
        List<String> types = new ArrayList<>();
        for (int column : new int[] {1, 2, 3, 4, 5, 6, 7, 8, 11, 12}) {
            types.add(JDBCType.valueOf(columns.getColumnType(column)).getName());
        }
        show("types", String.join(" ", types) + " " + columns.getPrecision(8) + "," + columns.getScale(8));
        List<List<String>> rows = rows(result, "abcdefghijklmnopq".split(""));
        show("values", rows.get(0));
        show("nulls", new HashSet<>(rows.get(1)));
    }

    static void browse(DatabaseMetaData metadata) throws SQLException {
        show("product", metadata.getDatabaseProductName() + " " + metadata.getDatabaseMajorVersion());
        show("catalogs", rows(metadata.getCatalogs(), "TABLE_CAT").contains(List.of("shop")));
        show("tables", rows(metadata.getTables("shop", null, "s_l%", new String[] {"TABLE"}), "TABLE_NAME", "TABLE_TYPE"));
        show("columns", rows(metadata.getColumns("shop", null, "sales", "%"),
            "COLUMN_NAME", "DATA_TYPE", "TYPE_NAME", "COLUMN_SIZE", "DECIMAL_DIGITS", "ORDINAL_POSITION"));
        show("keys", rows(metadata.getPrimaryKeys("shop", null, "sales")) + " "
            + rows(metadata.getImportedKeys("shop", null, "sales")) + " "
            + rows(metadata.getExportedKeys("shop", null, "sales")) + " "
            + rows(metadata.getIndexInfo("shop", null, "sales", false, true)));
    }

    /** The driver sends the parameters' types only when they change. */
    static void reexecute(Connection connection) throws SQLException {
        PreparedStatement prepared = connection.prepareStatement(
            "SELECT ? AS a, COUNT(*) AS b FROM sales JOIN stores ON store = id WHERE city = ? AND price > ?");
        List<List<String>> found = new ArrayList<>();
        for (String city : List.of("Köln", "東京", "it's")) {
            prepared.setInt(1, 7 + found.size());
            prepared.setString(2, city);
            prepared.setBigDecimal(3, new BigDecimal("1.49"));
            found.addAll(rows(prepared.executeQuery(), "a", "b"));
        }
        show("prepared", found);
    }

    /** The driver sends a batch's statements without waiting for their replies. */
    static void writeBatch(Connection connection) throws SQLException {
        PreparedStatement insert = connection.prepareStatement("INSERT INTO sales VALUES (?, ?)");
        for (int store = 7; store <= 9; store++) {
            insert.setInt(1, store);
            insert.setBigDecimal(2, BigDecimal.valueOf(store, 2));
            insert.addBatch();
        }
        String counts = Arrays.toString(insert.executeBatch());
        String written = "SELECT * FROM sales WHERE store >= 7 ORDER BY store";
        show("batch", counts + " " + rows(connection.createStatement().executeQuery(written), "store", "price"));
    }

    /** Connector/Python misreads both in the binary protocol, from any server. */
    static void readAwkwardResults(Connection connection) throws SQLException {
        PreparedStatement repeat = connection.prepareStatement("SELECT repeat('x', ?)");
        List<Integer> lengths = new ArrayList<>();
        // A binary row with the first fills a packet exactly.
        for (int length : new int[] {(1 << 24) - 7, (1 << 24) + 5}) {
            repeat.setInt(1, length);
            for (ResultSet result = repeat.executeQuery(); result.next(); ) {
                lengths.add(result.getString(1).length());
            }
        }
        show("long rows", lengths);
        try {
            connection.prepareStatement("SELECT 1 DIV (200000 - value) FROM generate_series(1, 200000)").executeQuery();
        } catch (SQLException error) {
            show("late error", error.getErrorCode());
        }
    }

    static String kill(Statement statement, String endless) throws Exception {
        String[] outcome = new String[1];
        Thread running = new Thread(() -> outcome[0] = codes(statement, endless));
        running.start();
        // A cancel that comes before the query has no effect.
        while (running.isAlive()) {
            statement.cancel();
            running.join(200);
        }
        return outcome[0];
    }
}
