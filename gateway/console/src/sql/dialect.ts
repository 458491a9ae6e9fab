import { SQLDialect, tagHighlighter, tags } from "#libraries";

const words = (text: string) => text.trim().split(/\s+/).join(" ");

export const dialect = SQLDialect.define({
  keywords: words(`
    add aggregation all alter analyze and as asc async backup base between build by cancel cascade case cast
    column columns create cross cube cubes cuboid cuboids database databases delete desc describe dimension
    dimensions disable distinct drop else enable end every except exists explain export external false filter
    format from full functions grant grants group grouping having hierarchy if import in include index inner
    insert intersect interval into is job jobs join joint left like limit location mandatory measure measures
    merge not null nulls offset on optimize options or order outer over overwrite partition partitioned pause
    priority purge recommend refresh rename replace resume revoke right rollup segments select set sets show
    stored table tables then to true truncate union use using vacuum values view views when where window with`),
  types: words(`
    array bigint binary boolean char date decimal double float int map smallint string struct time timestamp
    tinyint varchar`),
  builtin: words(`
    approx_count_distinct avg coalesce collect_set corr count date_trunc extended_column intersect_count max
    min percentile_approx round stddev_pop stddev_samp sum top_n var_pop var_samp`),
  identifierQuotes: '`"',
  backslashEscapes: true,
  caseInsensitiveIdentifiers: true,
});

export const highlighter = tagHighlighter([
  { tag: [tags.keyword, tags.null], class: "sql-keyword" },
  { tag: tags.string, class: "sql-string" },
  { tag: tags.special(tags.string), class: "sql-name" },
  { tag: [tags.number, tags.bool, tags.typeName], class: "sql-constant" },
  { tag: tags.standard(tags.name), class: "sql-function" },
  { tag: tags.comment, class: "sql-comment" },
]);
