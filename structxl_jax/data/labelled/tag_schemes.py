"""Tells from all of a set's tags which scheme they follow, and refuses those that half follow one."""

import collections
import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from structxl_jax.config.schema import LabelledDataConfig
from structxl_jax.data.labelled.entities import OUTSIDE, UNTYPED, PlainTags, is_plain, split_tag, type_key
from structxl_jax.data.labelled.examples import Example
from structxl_jax.errors import InputError
from structxl_jax.files.names import words_in

_PLACE, _JOINT = "(?P<place>[BIMESLUW])", "[-_:./ \u2010-\u2014]+"
_PREFIXED, _SUFFIXED, _BARE = _FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (f"{_PLACE}{_JOINT}(?P<type>.+)", f"(?P<type>.+?){_JOINT}{_PLACE}", f"{_PLACE}(?P<type>)")
]
_OUTSIDES = (OUTSIDE, "o", "0")
_NUMBER = re.compile(r"(?:LABEL_)?(-?\d+)(\.0*)?")
_NO_TAG = re.compile(
    r"""[-_*?]+|\W+o\W+|n/?a|nan|nil|no|no[-_ ]?tag|none|null|others?|out|outside""", re.IGNORECASE
)
_TAG_INSIDE = re.compile(r"""[|,;#+'"\[(][BI]-[^\W\d]|[\t\n]|^\(\w+[*)]""")
_PLACE_WORDS = {"begin", "beg", "start", "inside", "cont", "middle", "end"}
_FEWEST_FOR_A_SHARE = 20  # words
_SPELLED_PLACES = (("B", "I"), ("BEGIN", "INSIDE"), ("begin", "inside"), ("B-", "I"), ("B", "I-"))
_OR_PLAIN = "If each word's tag counts by itself, pass --config.data.tag_scheme=plain."


class _OddTag(Exception):
    """Its arguments are a tag, and the rest of a message that begins with it."""


def is_scheme_tag(cell: str) -> bool:
    """Whether some scheme has it."""
    return cell in _OUTSIDES or any(form.fullmatch(cell) for form in _FORMS)


def marks_entities(cells: Collection[str]) -> bool:
    """Whether a column is that of a scheme's tags, but for a few slips."""
    has_sign = OUTSIDE in cells or any(_opens(set(cells), form) for form in (_PREFIXED, _SUFFIXED))
    return has_sign and 2 * sum(map(is_scheme_tag, cells)) > len(cells)


def in_prefix_form(labels: Sequence[str]) -> list[str]:
    """A head's labels, which may be as `per-B` and may have strays such as `[PAD]` among them."""
    tags = set(labels) - set(_OUTSIDES)
    for form in (_PREFIXED, _SUFFIXED):
        if _opens(tags, form) and 2 * sum(bool(form.fullmatch(tag)) for tag in tags) > len(tags):
            return [OUTSIDE if tag in _OUTSIDES else _rewritten(tag, form) for tag in labels]
    return list(labels)


def label_names(data: LabelledDataConfig) -> dict[str, str]:
    """The names in data.label_names, by their numbers."""
    names = data.label_names.split(",") if data.label_names else []
    return {str(number): name.strip() for number, name in enumerate(names)}


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Types that differ only in their spelling are one, spelled as it most often is."""
    usual: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        usual.setdefault(type_key(label), label)
    return {label: usual[type_key(label)] for label in counts}


def with_known_scheme(
    examples: Sequence[Example], data: LabelledDataConfig, gold: Sequence[Example] = ()
) -> list[Example]:
    """Respells tags for `split_tag`, or marks them as plain. Predictions are read with `gold` as a guide."""
    counts = collections.Counter(tag for example in examples for tag in _tags(example))
    gold_tags = {tag for example in gold for tag in _tags(example)}
    has_plain_gold = any(isinstance(example.label, PlainTags) for example in gold)
    try:
        names, named = _names(counts, data), collections.Counter[str]()
        for tag, count in counts.items():
            named[names[tag]] += count
        if data.tag_scheme == "plain" or (has_plain_gold and named.keys() <= {*gold_tags, OUTSIDE}):
            spelling, plain = {tag: tag for tag in named}, True
        else:
            spelling, plain = _spelling(named, expects_scheme=bool(gold) and not has_plain_gold)
    except _OddTag as odd:
        tag, rest = odd.args
        place = next(
            (example.place for example in examples if tag in _tags(example)), "config: data.label_names"
        )
        raise InputError(f'{place}: the tag "{tag:.60}" {rest}') from None
    as_tags = PlainTags if plain else tuple
    examples = [
        example._replace(label=as_tags(spelling[names[tag]] for tag in example.label))
        if _tags(example)
        else example
        for example in examples
    ]
    if not plain and not gold:  # A tagger may well predict such tags.
        _require_no_stray_type(examples)
    return examples


def _tags(example: Example) -> Sequence[str]:
    return example.label if example.label and isinstance(example.label[0], str) else ()


def _names(tags: Collection[str], data: LabelledDataConfig) -> dict[str, str]:
    names = label_names(data)
    if not names or not all(map(_NUMBER.fullmatch, tags)):
        return {tag: tag for tag in tags}
    numbers = {tag: _NUMBER.sub(r"\1", tag) for tag in tags}
    if unnamed := [tag for tag in tags if numbers[tag] not in names]:
        raise _OddTag(
            unnamed[0],
            f"has no name, since data.label_names has {len(names)}. Give one for each number, from 0 on.",
        )
    return {tag: names[numbers[tag]] for tag in tags}


def _spelling(counts: collections.Counter[str], expects_scheme: bool) -> tuple[dict[str, str], bool]:
    """How each tag is read, and whether they are plain."""
    tags = [tag for tag, _ in counts.most_common() if tag not in _OUTSIDES]
    outside = {tag: OUTSIDE for tag in _OUTSIDES if tag in counts}
    numbers = [tag for tag in tags if _NUMBER.fullmatch(tag)]
    if numbers and numbers == tags:
        raise _OddTag(
            numbers[0],
            "is a number, which does not say where an entity ends or which words are none. Name the "
            f"numbers from 0 on, as in --config.data.label_names=O,B-PER,I-PER. {_OR_PLAIN}",
        )
    if several := [tag for tag in tags if _TAG_INSIDE.search(tag)]:
        raise _OddTag(several[0], f"holds more than a tag. Give each word one, as in B-PER. {_OR_PLAIN}")
    for form in _FORMS:
        is_meant = not tags or expects_scheme or _opens(tags, form) or (outside and form is not _BARE)
        if all(map(form.fullmatch, tags)) and (is_meant or (form is _PREFIXED and not is_plain(tags))):
            if not outside and (typed := [tag for tag in tags if form.sub(r"\g<type>", tag) == OUTSIDE]):
                raise _OddTag(typed[0], f"would be scored as an entity. Write O for it. {_OR_PLAIN}")
            return _in_one_case({tag: _rewritten(tag, form) for tag in tags}, counts) | outside, False
    _require_no_half_scheme(tags, has_outside=OUTSIDE in counts)
    commonest, most = counts.most_common(1)[0]
    is_most = 2 * most > counts.total() >= _FEWEST_FOR_A_SHARE and commonest not in outside
    if OUTSIDE not in counts and (is_most or _NO_TAG.fullmatch(commonest)):
        raise _OddTag(
            commonest,
            "seems to mark the words that have no tag, but would be scored as one. Write O for it, or name "
            f"another column with --config.data.label_column. {_OR_PLAIN}",
        )
    # Among many parts of speech, a rare `o` may be one of them.
    nothing = {
        tag for tag in outside if tag == commonest or (tag == "0" and not numbers) or OUTSIDE in counts
    }
    return {tag: OUTSIDE if tag in nothing else tag for tag in counts}, True


def _opens(tags: Iterable[str], form: re.Pattern[str]) -> bool:
    return any(match["place"] in "BIbi" for match in map(form.fullmatch, tags) if match)


def _rewritten(tag: str, form: re.Pattern[str]) -> str:
    """A tag that `split_tag` reads as it is meant stays as it is."""
    if not (match := form.fullmatch(tag)):
        return tag
    prefixed = f"{match['place'].upper()}-{match['type'] or UNTYPED}"
    return tag if split_tag(tag) == split_tag(prefixed) else prefixed


def _in_one_case(spelling: Mapping[str, str], counts: Mapping[str, int]) -> dict[str, str]:
    types = collections.Counter[str]()
    for tag, new in spelling.items():
        types[split_tag(new)[1]] += counts[tag]
    usual, parts = usual_spellings(types), {tag: split_tag(new) for tag, new in spelling.items()}
    return {
        tag: spelling[tag] if usual[label] == label else f"{place}-{usual[label]}"
        for tag, (place, label) in parts.items()
    }


def _require_no_half_scheme(tags: Sequence[str], has_outside: bool) -> None:
    for form in (_PREFIXED, _SUFFIXED):
        following = [tag for tag in tags if form.fullmatch(tag)]
        is_rare = not has_outside and 10 * len(following) < len(tags)  # as one among many parts of speech
        if _opens(following, form) and not is_rare:
            odd = next(tag for tag in tags if not form.fullmatch(tag))
            raise _OddTag(
                odd,
                f'does not follow the scheme of "{following[0]:.60}". Write it in that scheme, or O for a '
                f"word outside any entity. {_OR_PLAIN}",
            )
    unknown = [
        tag
        for tag, (first, later) in itertools.product(tags, _SPELLED_PLACES)
        if has_outside and tag.startswith(first) and later + tag.removeprefix(first) in tags
    ]
    placed = {word: tag for tag in tags for word in _PLACE_WORDS.intersection(words_in(tag))}
    if has_outside and len(placed) > 1 and placed.keys() != {"start", "end"}:  # START_DATE is a type
        unknown += sorted(placed.values())
    if unknown := unknown or [tag for tag in tags if not is_plain(tags) and split_tag(tag)[0]]:
        raise _OddTag(
            unknown[0], f"follows no scheme that is known. Write all as B-PER, I-PER and O. {_OR_PLAIN}"
        )


def _require_no_stray_type(examples: Sequence[Example]) -> None:
    """As in `B-PER I-PERSON`: where entities begin with B-, a type that only ever continues another."""
    begun, strays = set[str](), dict[str, tuple[str, str]]()
    for example in examples:
        parts = [("", OUTSIDE), *map(split_tag, _tags(example))]
        for (before, other), (place, label) in itertools.pairwise(parts):
            if place in ("B", "S"):
                begun.add(label)
            elif place and before not in ("B", "I"):
                return  # IOB1 and IOE begin so
            elif place and label != other:
                strays.setdefault(label, (example.place, other))
    for label, (where, other) in strays.items():
        if label not in begun:
            raise InputError(
                f'{where}: the type "{label:.60}" continues one of "{other:.60}", and begins none. '
                f"Correct its tags. {_OR_PLAIN}"
            )
