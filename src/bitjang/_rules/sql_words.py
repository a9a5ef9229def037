"""The words that may stand before a bracket in SQL: syntax, and the pure built-in functions."""

from __future__ import annotations

from .._base.words import word_set

# These look like calls to the parser, and are syntax to the database.
CONSTRUCTORS = word_set("all any array row some values")

SYNTAX = CONSTRUCTORS | word_set("""
    and as between by case cast conflict cube distinct else escape except exists filter from group
    having ilike in intersect is join lateral like limit materialized not offset on or over
    returning rollup select set sets then to union using when where
    both for leading match next overlaps trailing zone
    character decimal float numeric timestamptz varchar varying
""")

# Functions that stand in FROM. To SQLite, any other call there names a virtual table.
ROW_SOURCES = word_set("""
    generate_series json_array_elements json_array_elements_text json_each json_each_text
    json_object_keys json_to_recordset json_tree jsonb_array_elements jsonb_array_elements_text
    jsonb_each jsonb_each_text jsonb_object_keys jsonb_to_recordset jsonb_tree
""")

# None of these writes, waits, or reads a file, a setting or a table. The clock and random numbers
# are among them. The table that a `pragma_` function describes is checked as a table.
_EVERYWHERE = word_set("""
    avg count max min sum
    cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank
    row_number
    abs acos asin atan atan2 ceil ceiling cos cosh degrees exp floor ln log log10 mod pi pow power
    radians round sign sin sinh sqrt tan tanh
    char concat concat_ws format length lower ltrim octet_length replace rtrim substr substring
    trim upper
    coalesce date json_array json_object nullif time
""")
_SERVERS = word_set("""
    ascii char_length character_length current_time current_timestamp extract greatest least left
    lpad md5 now position regexp_like regexp_replace regexp_substr repeat reverse right rpad stddev
    stddev_pop stddev_samp timestamp var_pop var_samp variance
    any_value bit_and bit_length bit_or cot grouping regexp_instr
""")
PURE = {
    "sqlite": _EVERYWHERE
    | ROW_SOURCES
    | word_set("""
        bm25 highlight if median percentile percentile_cont percentile_disc snippet soundex
        regexp sqlite_version
        pragma_foreign_key_list pragma_index_list pragma_table_info pragma_table_xinfo
        datetime glob group_concat hex ifnull iif instr julianday like log2 printf quote random
        strftime string_agg timediff total trunc typeof unhex unicode unixepoch
        json json_array_length json_extract json_group_array json_group_object
        json_insert json_patch json_quote json_remove json_replace json_set json_type
        json_pretty json_valid jsonb jsonb_extract
    """),
    "postgres": _EVERYWHERE
    | _SERVERS
    | ROW_SOURCES
    | word_set("""
        age array_agg array_length array_position array_to_string bool_and bool_or btrim
        cardinality chr corr date_bin date_part date_trunc decode div encode every gen_random_uuid
        initcap make_date make_interval mode overlay percentile_cont
        percentile_disc plainto_tsquery random regexp_match regexp_matches regexp_split_to_array
        split_part starts_with string_agg string_to_array strpos timezone to_char to_date
        to_number to_timestamp to_tsquery to_tsvector translate trunc ts_rank unnest
        websearch_to_tsquery width_bucket
        array_append array_cat array_lower array_positions array_prepend array_remove array_replace
        array_upper generate_subscripts
        cbrt covar_pop covar_samp gcd lcm num_nonnulls num_nulls regr_avgx regr_avgy regr_count
        regr_intercept regr_r2 regr_slope trim_scale
        clock_timestamp isfinite justify_days justify_hours justify_interval make_time
        make_timestamp make_timestamptz statement_timestamp transaction_timestamp
        daterange int4range int8range isempty numrange tsrange tstzrange
        pg_size_pretty pg_typeof phraseto_tsquery regexp_count regexp_split_to_table setweight
        sha256 string_to_table to_hex ts_headline ts_rank_cd
        array_to_json json_agg json_array_length json_build_array json_build_object
        json_extract_path json_extract_path_text json_object_agg json_strip_nulls json_typeof
        jsonb_agg jsonb_array_length jsonb_build_array jsonb_build_object jsonb_extract_path
        jsonb_extract_path_text jsonb_insert jsonb_object_agg jsonb_path_exists jsonb_path_query
        jsonb_path_query_array jsonb_path_query_first jsonb_pretty jsonb_set jsonb_strip_nulls
        jsonb_to_record jsonb_typeof row_to_json to_json to_jsonb
    """),
    "mysql": _EVERYWHERE
    | _SERVERS
    | word_set("""
        convert convert_tz curdate curtime date_add date_format date_sub datediff day dayname
        dayofmonth dayofweek dayofyear field find_in_set from_unixtime group_concat hex hour if
        ifnull instr isnull last_day locate log2 minute month monthname quarter rand second
        str_to_date substring_index timediff timestampadd timestampdiff truncate unhex
        unix_timestamp utc_timestamp week weekday year yearweek
        json_arrayagg json_contains json_extract json_keys json_length json_objectagg json_type
        json_unquote json_valid
    """),
}
