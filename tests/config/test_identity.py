"""What a key sees of a section of settings does not depend on the name of its class."""

import pytest
from pydantic import create_model

from ncl.config.closures import ConstantOptions, WALEOptions
from ncl.config.fields import Section
from ncl.config.identity import identity
from ncl.config.schema import Config


def descendants(section):
    for child in section.__subclasses__():
        if child.__module__.startswith("ncl."):
            yield child
            yield from descendants(child)


SECTIONS = sorted({Config, *descendants(Section)}, key=str)


def at_its_defaults(section):
    fields = section.model_fields
    required = {name: "given" for name, field in fields.items() if field.is_required()}
    return section.model_construct(**required)


def test_renaming_every_section_changes_no_identity():
    before = [identity(at_its_defaults(section)) for section in SECTIONS]
    names = {section: section.__name__ for section in SECTIONS}
    try:
        for section in SECTIONS:
            section.__name__ = "Renamed"
        assert [identity(at_its_defaults(section)) for section in SECTIONS] == before
    finally:
        for section, name in names.items():
            section.__name__ = name


def test_a_new_section_may_take_the_name_of_a_released_one():
    namesake = create_model("Prior", __base__=Section, iterations=(int, 5))
    assert identity(namesake()) == {}


def test_only_the_listed_settings_are_stated_at_their_defaults():
    assert identity(ConstantOptions()) == {"constant": 0.1}
    assert identity(WALEOptions()) == {}
    assert identity(WALEOptions(constant=0.1)) == {"constant": 0.1}


@pytest.mark.parametrize("section", [s for s in SECTIONS if s.always_stated], ids=str)
def test_a_released_setting_keeps_its_name(section):
    assert {*section.always_stated} <= section.model_fields.keys()
