import java.io.*;
import java.sql.*;

/** For each line of URL, user, password and query, with tabs between, prints "in VALUE" or "out REASON". */
public class Logins {
    public static void main(String[] arguments) throws Exception {
        BufferedReader lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null; ) {
            String[] parts = line.split("\t");
            try (Connection connection = DriverManager.getConnection(parts[0], parts[1], parts[2]);
                    ResultSet rows = connection.createStatement().executeQuery(parts[3])) {
                rows.next();
                System.out.println("in " + rows.getString(1));
            } catch (SQLException error) {
                StringBuilder reasons = new StringBuilder("out");
                for (Throwable cause = error; cause != null; cause = cause.getCause()) {
                    reasons.append(' ').append(cause.getMessage());
                }
                System.out.println(reasons.toString().replace('\n', ' '));
            }
        }
    }
}
