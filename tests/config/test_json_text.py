import json

import pytest

from holdgate.config._json_text import with_values, without_comments


@pytest.mark.parametrize("space", ["\xa0", "\x1e", "\u3000"])
def test_a_comment_that_ends_in_unusual_white_space_keeps_it(space):
    edited = with_values(f'{{"a": 1 // mine{space}\n}}', {"a": 1, "b": 2})

    assert json.loads(without_comments(edited)) == {"a": 1, "b": 2}
    assert f"// mine{space}\n" in edited


def test_a_form_feed_in_a_comment_is_not_taken_for_indentation():
    edited = with_values('{\n/* mine\n\f */ "a": 1\n}', {"a": 1, "b": 2})

    assert json.loads(without_comments(edited)) == {"a": 1, "b": 2}
