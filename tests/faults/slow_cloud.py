"""Imported by Ray's autoscaler."""

import time
from pathlib import Path

from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class Provider(FakeMultiNodeProvider):
    """Starts its nodes on this machine, once the file `gate` exists."""

    def create_node_with_resources_and_labels(self, *arguments, **options):
        while not Path(self.provider_config["gate"]).exists():
            time.sleep(0.2)
        return super().create_node_with_resources_and_labels(*arguments, **options)
