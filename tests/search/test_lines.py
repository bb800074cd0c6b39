"""Breaking the long lines of generated source."""

from search.rewrite.lines import WIDTH, with_long_lines_broken


def test_a_line_with_thousands_of_weights_is_broken_to_the_width():
    source = f"def drafted({', '.join(f'layer{number}_weight' for number in range(5000))}):\n    pass\n"
    broken = with_long_lines_broken(source, "")
    assert broken.split() == source.split()
    assert {100 < len(line) <= WIDTH for line in broken.split("\n")[:-3]} == {True}
