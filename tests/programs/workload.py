"""A mixed load for an interpreter: calls, dictionaries, strings, sorting and objects."""


class Point:
    def __init__(self, x: int, y: int) -> None:
        self.x, self.y = x, y

    def plus(self, other: "Point") -> "Point":
        return Point(self.x + other.x, self.y + other.y)


def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def main() -> None:
    total = 0
    for turn in range(150):
        counts: dict[str, int] = {}
        point = Point(0, 0)
        for number in range(10_000):
            word = f"w{number * 7919 % 1009}"
            counts[word] = counts.get(word, 0) + 1
            point = point.plus(Point(number, turn))
        total += len(" ".join(sorted(counts)).split()) + point.x + fibonacci(20)
    print(total)


main()
