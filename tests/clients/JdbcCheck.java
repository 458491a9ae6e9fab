import java.math.BigDecimal;
import java.sql.*;
import java.util.*;

/** Prints what the Hive JDBC driver sees, as "name: value" lines. */
public class JdbcCheck {
    static void show(String name, Object value) {
        System.out.println(name + ": " + value);
    }

    static List<List<String>> rows(ResultSet result, String... columns) throws SQLException {
        List<List<String>> rows = new ArrayList<>();
        while (result.next()) {
            List<String> row = new ArrayList<>();
            for (String column : columns) {
                Object cell = result.getObject(column);
                row.add(cell instanceof byte[] ? Arrays.toString((byte[]) cell) : String.valueOf(cell));
            }
            rows.add(row);
        }
        return rows;
    }

    static String failure(Statement statement, String sql) {
        try {
            statement.executeQuery(sql).next();
            return "none";
        } catch (SQLException error) {
            return error.getClass().getSimpleName() + " " + error.getSQLState() + " " + error.getMessage();
        }
    }

    public static void main(String[] arguments) throws Exception {
        String url = arguments[0], byCity = arguments[1], everyType = arguments[2], endless = arguments[3];
        try (Connection connection = DriverManager.getConnection(url, "ann", "")) {
            Statement statement = connection.createStatement();
            for (String sql : Arrays.copyOfRange(arguments, 4, arguments.length)) {
                statement.execute(sql);
            }
            show("totals", rows(statement.executeQuery(byCity), "city", "total"));
            readTypes(statement, everyType);
            readMetadata(connection);

            PreparedStatement prepared = connection.prepareStatement("SELECT ? AS a, ? + 1 AS b");
            prepared.setString(1, "it's");
            prepared.setBigDecimal(2, new BigDecimal("1.5"));
            show("prepared", rows(prepared.executeQuery(), "a", "b"));

            ResultSet scrolling = connection
                .createStatement(ResultSet.TYPE_SCROLL_INSENSITIVE, ResultSet.CONCUR_READ_ONLY)
                .executeQuery("SELECT value FROM generate_series(1, 2500)");
            int firstPass = rows(scrolling, "value").size();
            scrolling.beforeFirst();
            show("passes", firstPass + " " + rows(scrolling, "value").size());

            show("missing", failure(statement, "SELECT * FROM nowhere"));
            statement.setQueryTimeout(1);
            show("timeout", failure(statement, endless));
            show("cancel", cancel(connection, endless));
            show("valid", connection.isValid(5) + " " + connection.getSchema());
        }
    }

    static void readTypes(Statement statement, String everyType) throws SQLException {
        ResultSet result = statement.executeQuery(everyType);
        ResultSetMetaData columns = result.getMetaData();
        List<String> types = new ArrayList<>();
        for (int column = 1; column <= columns.getColumnCount(); column++) {
            types.add(columns.getColumnTypeName(column));
        }
        show("types", String.join(" ", types) + " " + columns.getPrecision(8) + "," + columns.getScale(8));
        List<List<String>> rows = rows(result, "abcdefghijklmnopq".split(""));
        show("values", rows.get(0));
        show("nulls", new HashSet<>(rows.get(1)));
    }

    static void readMetadata(Connection connection) throws SQLException {
        DatabaseMetaData metadata = connection.getMetaData();
        show("product", metadata.getDatabaseProductName());
        show("catalogs", rows(metadata.getCatalogs(), "TABLE_CAT"));
        show("schemas", rows(metadata.getSchemas(null, "s%"), "TABLE_SCHEM"));
        show("table types", rows(metadata.getTableTypes(), "TABLE_TYPE"));
        show("tables", rows(metadata.getTables(null, "shop", "s_l%", new String[] {"TABLE"}), "TABLE_NAME", "TABLE_TYPE"));
        show("columns", rows(metadata.getColumns(null, "shop", "sales", null),
            "COLUMN_NAME", "DATA_TYPE", "TYPE_NAME", "COLUMN_SIZE", "DECIMAL_DIGITS", "ORDINAL_POSITION"));
        show("functions", rows(metadata.getFunctions(null, null, "su_"), "FUNCTION_NAME"));
        show("type info", rows(metadata.getTypeInfo(), "TYPE_NAME", "DATA_TYPE").contains(List.of("DECIMAL", "3")));
        show("keys", rows(metadata.getPrimaryKeys(null, "shop", "sales"), "COLUMN_NAME") + " "
            + rows(metadata.getCrossReference(null, "shop", "stores", null, "shop", "sales"), "FK_NAME"));
    }

    static String cancel(Connection connection, String endless) throws Exception {
        Statement statement = connection.createStatement();
        String[] outcome = new String[1];
        Thread running = new Thread(() -> outcome[0] = failure(statement, endless));
        running.start();
        // The driver can cancel only once it has a handle, and it does not say when that is.
        while (running.isAlive()) {
            if (Arrays.toString(running.getStackTrace()).contains("waitForOperationToComplete")) {
                statement.cancel();
            }
            running.join(50);
        }
        return outcome[0];
    }
}
