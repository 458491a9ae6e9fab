from prometheus_client.openmetrics.parser import text_string_to_metric_families


class Scrape:
    """/metrics, as Prometheus's strict parser reads it."""

    def __init__(self, api):
        response = api.send("GET", "/metrics")
        assert response.headers["Content-Type"].startswith("application/openmetrics-text"), response.text
        self.samples = [
            it for family in text_string_to_metric_families(response.text) for it in family.samples
        ]

    def labelled(self, name, **labels):
        named = (it for it in self.samples if it.name == f"cubegate_{name}")
        return [(it.labels, it.value) for it in named if labels.items() <= it.labels.items()]

    def total(self, name, **labels):
        return sum(value for _, value in self.labelled(name, **labels))
