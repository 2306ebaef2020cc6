<!-- The embedded engine's configuration. By default its caches take gigabytes. -->
<clickhouse>
    <mark_cache_size>67108864</mark_cache_size>
    <index_mark_cache_size>16777216</index_mark_cache_size>
    <primary_index_cache_size>67108864</primary_index_cache_size>
    <query_condition_cache_size>16777216</query_condition_cache_size>
    <columns_cache_size>0</columns_cache_size>
    <!-- By default an idle engine looks at its memory and at every table up to ten times a second. -->
    <memory_worker_period_ms>1000</memory_worker_period_ms>
    <background_processing_pool_thread_sleep_seconds_if_nothing_to_do>5</background_processing_pool_thread_sleep_seconds_if_nothing_to_do>
    <background_move_processing_pool_thread_sleep_seconds_if_nothing_to_do>5</background_move_processing_pool_thread_sleep_seconds_if_nothing_to_do>
    <background_streaming_processing_pool_thread_sleep_seconds_if_nothing_to_do>5</background_streaming_processing_pool_thread_sleep_seconds_if_nothing_to_do>
    <!-- A deletion queues a task for each part, and sleeps as long as above whenever the queue is full. By default it holds four. -->
    <background_merges_mutations_concurrency_ratio>16</background_merges_mutations_concurrency_ratio>
    <merge_tree>
        <!-- By default a table of a few megabytes is written again, whole, after almost every insert. -->
        <merge_selector_small_parts_min_count>8</merge_selector_small_parts_min_count>
        <merge_selector_small_parts_max_age>120</merge_selector_small_parts_max_age>
        <merge_tree_clear_old_temporary_directories_interval_seconds>60</merge_tree_clear_old_temporary_directories_interval_seconds>
        <merge_tree_clear_old_parts_interval_seconds>10</merge_tree_clear_old_parts_interval_seconds>
    </merge_tree>
</clickhouse>
