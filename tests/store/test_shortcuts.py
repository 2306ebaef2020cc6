"""What pages do to spare a large store's queries must give what those queries give."""

import pytest

from jobtrail.ingest.pipeline import Pipeline
from jobtrail.reports.job_history import as_rows, histories_of
from jobtrail.schemas.errors import NotFoundError
from jobtrail.schemas.settings import Settings
from jobtrail.store import clusters, listings
from jobtrail.store.listings import JobFilter, Selection
from tests.support.messages import decode, end, start, working, xid


def test_rows_made_from_a_history_are_those_of_the_view(site):
    site.feed(start(1, 0, cluster="main"), end(1, 5, "REQUEUED", cluster="main"), xid("n1", 8.9, 79))
    site.feed(start(1, 6, cluster="main"), end(1, 9, cluster="main"))
    site.feed(start(1, 0, "m1", cluster="other"), end(1, 3, "COMPLETED", cluster="other"), start(2, 0, "n2"))
    site.feed(*working("n2", 0, 20), *working("n2", 20, 60, (0, 1), 0, 60))
    with site.database() as database:
        rows = as_rows(histories_of(database, [1, 2]))
        assert rows == listings.job_rows(database, Selection([1, 2]), JobFilter()).fetch()
    assert (len(rows), rows[0].stalled, {row.provisional for row in rows}) == (4, True, {False, True})


@pytest.mark.parametrize(("large_from", "listed"), [(1, ["a"]), (100, ["a", "b"])])
def test_only_a_large_stores_clusters_are_kept_and_a_new_one_can_be_chosen_at_once(
    site, monkeypatch, large_from, listed
):
    monkeypatch.setattr(clusters, "LARGE_STORE_JOBS", large_from)
    monkeypatch.setattr(clusters, "KEPT_SECONDS", 3600)
    with site.database() as database:
        pipeline = Pipeline(database, Settings())
        pipeline.store(decode(start(1, 0, cluster="a")))
        assert clusters.cluster_names(database) == ["a"]
        pipeline.store(decode(start(2, 0, cluster="b")))
        assert clusters.cluster_names(database) == listed
        assert clusters.in_cluster(database, "b").scope.cluster == "b"
        assert clusters.cluster_names(database) == ["a", "b"]
        with pytest.raises(NotFoundError, match="Those known: a, b"):
            clusters.in_cluster(database, "c")
