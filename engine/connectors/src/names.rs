//! Normalizes the names that files and servers have for their columns.

/// Returns a column's name as SQL finds it.
pub fn column_name(in_file: &str) -> String {
    in_file.trim().to_lowercase()
}
