"""What the clouds have for rent."""

from launcher.api.client import Client, require_known_settings
from launcher.providers.market import find_offers, find_templates
from launcher.providers.offers import Offer, Template


class MarketClient(Client):
    def offers(self, rows: int = 40, **filters: object) -> list[Offer]:
        """The GPUs for rent at every provider that has a key, the best first.

        Each provider is asked for `rows` offers, so the list can be longer. The filters are the
        flags of `launcher offers`. launcher.toml and the environment do not filter it.
        """
        require_known_settings(filters)
        pod = self.project.settings(filters, earlier={"pod": {}}, with_variables=False).pod
        return find_offers(self.fleet.pods, pod, rows)

    def templates(self, word: str = "", provider: str | None = None) -> list[Template]:
        """The providers' templates; with `word`, those whose name or image has it."""
        found = find_templates(self.fleet.pods, provider)
        return [each for each in found if word.lower() in f"{each.name} {each.image}".lower()]
