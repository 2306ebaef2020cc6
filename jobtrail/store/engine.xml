<!-- The embedded engine's configuration. By default its caches take gigabytes. -->
<clickhouse>
    <mark_cache_size>67108864</mark_cache_size>
    <index_mark_cache_size>16777216</index_mark_cache_size>
    <primary_index_cache_size>67108864</primary_index_cache_size>
    <query_condition_cache_size>16777216</query_condition_cache_size>
    <columns_cache_size>0</columns_cache_size>
</clickhouse>
