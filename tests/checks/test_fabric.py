from tests.support.fabric import INTENDED, captures


def test_differences_and_what_changed_since_the_last_capture(site):
    assert "no differences" in site.run("fabric", "diff", INTENDED, *captures(site)).out
    said = site.run("fabric", "diff", INTENDED, *captures(site, 1500, "minhop")[:3], expect=1).out
    for words in (
        "sm1: routing_engine is minhop, and should be ar_updn",
        "leaf2: since the last capture, interface.swp1.link.mtu went from 9216 to 1500",
        "should have one value everywhere",
        "1 devices match sm*, and 2 should",
        "0 devices match partitions",
    ):
        assert words in said
