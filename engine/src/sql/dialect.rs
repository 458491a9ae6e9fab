use datafusion::sql::sqlparser::dialect::Dialect;

/// Hive's and Spark's grammar, with a choice of what `"x"` means.
#[derive(Debug)]
pub struct CubegateDialect {
    double_quoted_strings: bool,
}

impl CubegateDialect {
    pub fn get(double_quoted_strings: bool) -> &'static Self {
        match double_quoted_strings {
            true => &Self { double_quoted_strings: true },
            false => &Self { double_quoted_strings: false },
        }
    }
}

macro_rules! enable {
    ($($feature:ident),+ $(,)?) => { $(fn $feature(&self) -> bool { true })+ };
}

impl Dialect for CubegateDialect {
    fn is_delimited_identifier_start(&self, c: char) -> bool {
        c == '`' || (c == '"' && !self.double_quoted_strings)
    }

    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_' || c == '$'
    }

    enable! {
        allow_extract_custom,
        ignores_wildcard_escapes,
        support_map_literal_syntax,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_limit_comma,
        supports_long_type_as_bigint,
        supports_map_literal_with_angle_brackets,
        supports_nested_comments,
        supports_parens_around_table_factor,
        supports_select_wildcard_except,
        supports_string_literal_backslash_escape,
        supports_string_literal_concatenation,
        supports_struct_literal,
        supports_values_as_table_factor,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    }
}
