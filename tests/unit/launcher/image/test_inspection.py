"""What an image's configuration tells about its agent."""

from launcher.image.inspection import facts_of
from tests.support.processes import REPOSITORY
from tests.support.release import image_variables


def test_todays_image_is_not_taken_for_an_old_one():
    facts = facts_of({"Env": image_variables(REPOSITORY)})
    assert (facts.has_agent, facts.has_old_agent) == (True, False)
