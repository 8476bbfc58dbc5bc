"""The functions of DuckDB's that depend on their arguments alone.

They are listed because DuckDB's own marks cannot tell: some functions that it calls consistent read the clock, the
session or a whole column's statistics. One that a later DuckDB adds is refused until it is reviewed and listed here.
"""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


ORDER_FREE_AGGREGATES = _names("""
approx_count_distinct avg bit_and bit_or bit_xor bitstring_agg bool_and bool_or corr count count_if count_star countif
covar_pop covar_samp decimal_average entropy favg fsum histogram histogram_exact kahan_sum kurtosis kurtosis_pop mad
max mean median min product quantile quantile_cont quantile_disc regr_avgx regr_avgy regr_count regr_intercept regr_r2
regr_slope regr_sxx regr_sxy regr_syy sem skewness stddev stddev_pop stddev_samp sum sumkahan var_pop var_samp variance
""")
ORDERED_AGGREGATES = _names("""
any_value approx_quantile approx_top_k arbitrary arg_max arg_max_null arg_max_nulls_last arg_min arg_min_null
arg_min_nulls_last argmax argmin array_agg first group_concat last list listagg lttb max_by min_by mode string_agg
variant_group_object
""")
"""Their result can depend on the order of the rows, so they are always given one."""
AGGREGATE_MACROS = _names("""
geomean geometric_mean json_group_array json_group_object json_group_structure variant_group_array wavg weighted_avg
""")
SCALAR_MACROS = _names("""
array_append array_pop_back array_pop_front array_prepend array_push_back array_push_front array_reverse
array_to_string array_to_string_comma_default date_add days_in_month fdiv if json list_any_value list_append
list_approx_count_distinct list_avg list_bit_and list_bit_or list_bit_xor list_bool_and list_bool_or list_count
list_entropy list_first list_histogram list_kurtosis list_kurtosis_pop list_last list_mad list_max list_median
list_min list_mode list_prepend list_product list_reverse list_sem list_skewness list_stddev_pop list_stddev_samp
list_string_agg list_sum list_var_pop list_var_samp map_contains_entry map_contains_value md5_number_lower
md5_number_upper nullif split_part
""")
SCALARS = SCALAR_MACROS | _names("""
!= !__postfix !~~ !~~* % & && * ** + - ->> / // < <-> << <= <=> <@ = > >= >> @ @> ^ ^@ abs acos acosh add age
aggregate apply array_aggr array_aggregate array_apply array_cat array_concat array_contains array_cosine_distance
array_cosine_similarity array_cross_product array_distance array_distinct array_dot_product array_extract array_filter
array_grade_up array_has array_has_all array_has_any array_indexof array_inner_product array_intersect array_length
array_negative_dot_product array_negative_inner_product array_position array_reduce array_resize array_reverse_sort
array_select array_slice array_sort array_to_json array_transform array_unique array_value array_where array_zip ascii
asin asinh atan atan2 atanh bar base64 bin binom bit_count bit_length bit_position bitstring cardinality cbrt ceil
ceiling century char_length character_length chr concat concat_ws constant_or_null contains cos cosh cot
create_sort_key damerau_levenshtein date_diff date_part date_sub date_trunc datediff datepart datesub datetrunc day
dayname dayofmonth dayofweek dayofyear decade decimal_division decode degrees divide editdist3 element_at encode
ends_with epoch epoch_ms epoch_ns epoch_us equi_width_bins era error even exp factorial filter flatten floor fmod
format format_bytes formatreadabledecimalsize formatreadablesize from_base64 from_binary from_hex from_json
from_json_strict gamma gcd generate_series get_bit grade_up greatest greatest_common_divisor hamming hash hex
hive_partition_component hour icu_sort_key ilike_escape instr is_histogram_other_bin isfinite isinf isnan isodow
isoyear jaccard jaro_similarity jaro_winkler_similarity json_array json_array_length json_contains json_deep_merge
json_exists json_extract json_extract_path json_extract_path_text json_extract_string json_insert json_keys
json_merge_patch json_merge_patch_diff json_normalize json_object json_pretty json_quote json_remove json_replace
json_set json_strip_nulls json_structure json_transform json_transform_strict json_type json_valid json_value julian
last_day lcase lcm least least_common_multiple left left_grapheme len length length_grapheme levenshtein lgamma
like_escape list_aggr list_aggregate list_apply list_cat list_concat list_contains list_cosine_distance
list_cosine_similarity list_distance list_distinct list_dot_product list_element list_extract list_filter
list_grade_up list_has list_has_all list_has_any list_indexof list_inner_product list_intersect
list_negative_dot_product list_negative_inner_product list_pack list_position list_reduce list_resize
list_reverse_sort list_select list_slice list_sort list_transform list_unique list_value list_where list_zip ln log
log10 log2 lower lpad ltrim make_date make_time make_timestamp make_timestamp_ms make_timestamp_ns make_timestamptz
map map_concat map_contains map_entries map_extract map_extract_value map_from_entries map_keys map_values md5
md5_number microsecond millennium millisecond minute mismatches mod month monthname multiply nanosecond nextafter
nfc_normalize normalized_interval not_ilike_escape not_like_escape octet_length ord overlay parse_dirname
parse_dirpath parse_filename parse_formatted_bytes parse_path pi position pow power prefix printf quarter radians
range reduce regexp_escape regexp_extract regexp_extract_all regexp_full_match regexp_matches regexp_replace
regexp_split_to_array repeat replace reverse right right_grapheme round round_even roundbankers row row_to_json rpad
rtrim second set_bit sha1 sha256 sign signbit sin sinh split sqrt st_asbinary st_asgeojson st_astext st_aswkb st_aswkt
st_crs st_geomfromgeojson st_geomfromwkb st_intersects_extent starts_with str_split str_split_regex strftime
string_split string_split_regex string_to_array strip_accents strlen strpos strptime struct_concat struct_contains
struct_extract struct_extract_at struct_has struct_indexof struct_insert struct_keys struct_pack struct_position
struct_update struct_values substr substring substring_grapheme subtract suffix switch tan tanh time_bucket timezone
timezone_hour timezone_minute to_base to_base64 to_binary to_centuries to_days to_decades to_hex to_hours to_json
to_microseconds to_millennia to_milliseconds to_minutes to_months to_quarters to_seconds to_timestamp to_weeks
to_years translate trim trunc try_strptime typeof ucase unbin unhex unicode union_extract union_tag union_value upper
url_decode url_encode uuid_extract_timestamp uuid_extract_version variant_array_length variant_contains variant_exists
variant_extract variant_extract_string variant_keys variant_normalize variant_type variant_typeof vertex_extract week
weekday weekofyear xor year yearweek | || ~ ~~ ~~* ~~~
""")
