"""The words that may stand before a bracket in SQL: syntax, and the pure built-in functions."""

from __future__ import annotations


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These look like calls to the parser, and are syntax to the database.
CONSTRUCTORS = _words("all any array row some values")

SYNTAX = CONSTRUCTORS | _words("""
    and as between by case cast conflict cube distinct else escape except exists filter from group
    having ilike in intersect is join lateral like limit materialized not offset on or over
    returning rollup select set sets then to union using when where
    character decimal numeric timestamptz varchar varying
""")

# None of these writes, waits, or reads a file, a setting or a table. The clock and random numbers
# are among them.
_EVERYWHERE = _words("""
    avg count max min sum
    cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank
    row_number
    abs acos asin atan atan2 ceil ceiling cos degrees exp floor ln log log10 mod pi pow power
    radians round sign sin sqrt tan
    char concat concat_ws format length lower ltrim octet_length replace rtrim substr substring
    trim upper
    coalesce date json_array json_object nullif time
""")
_SERVERS = _words("""
    ascii char_length character_length current_time current_timestamp extract greatest least left
    lpad md5 now position regexp_like regexp_replace regexp_substr repeat reverse right rpad stddev
    stddev_pop stddev_samp timestamp var_pop var_samp variance
""")
PURE = {
    "sqlite": _EVERYWHERE
    | _words("""
        datetime glob group_concat hex ifnull iif instr julianday like log2 printf quote random
        strftime string_agg timediff total trunc typeof unhex unicode unixepoch
        json json_array_length json_each json_extract json_group_array json_group_object
        json_insert json_patch json_quote json_remove json_replace json_set json_tree json_type
        json_valid
    """),
    "postgres": _EVERYWHERE
    | _SERVERS
    | _words("""
        age array_agg array_length array_position array_to_string bool_and bool_or btrim
        cardinality chr corr date_bin date_part date_trunc decode div encode every gen_random_uuid
        generate_series grouping initcap make_date make_interval mode overlay percentile_cont
        percentile_disc plainto_tsquery random regexp_match regexp_matches regexp_split_to_array
        split_part starts_with string_agg string_to_array strpos timezone to_char to_date
        to_number to_timestamp to_tsquery to_tsvector translate trunc ts_rank unnest
        websearch_to_tsquery width_bucket
        json_agg json_array_elements json_array_length json_build_array json_build_object
        json_each json_object_agg jsonb_agg jsonb_array_elements jsonb_array_elements_text
        jsonb_array_length jsonb_build_array jsonb_build_object jsonb_each jsonb_each_text
        jsonb_extract_path jsonb_extract_path_text jsonb_object_agg jsonb_object_keys jsonb_set
        jsonb_typeof row_to_json to_json to_jsonb
    """),
    "mysql": _EVERYWHERE
    | _SERVERS
    | _words("""
        convert convert_tz curdate curtime date_add date_format date_sub datediff day dayname
        dayofmonth dayofweek dayofyear field find_in_set from_unixtime group_concat hex hour if
        ifnull instr isnull last_day locate log2 minute month monthname quarter rand second
        str_to_date substring_index timediff timestampadd timestampdiff truncate unhex
        unix_timestamp utc_timestamp week weekday year yearweek
        json_arrayagg json_contains json_extract json_keys json_length json_objectagg json_type
        json_unquote json_valid
    """),
}
