"""Stop words: English, and the most frequent German, French and Spanish ones."""


def make_word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


STOP_WORDS = make_word_set(
    """a about also an and any are as at be been both but by can could did do does for from had has have he
    her his how i if in into is it its many me much my no not of on or our she should so than that the their
    them there these they this those to vs was we were what when where which who whom whose why will with
    would you your das dem den der des die ein eine einen es für hat ich im ist mit oder sind und von
    wann warum welche wer wie wo zu de del du el est et la las le les los ou que un una une"""
)
