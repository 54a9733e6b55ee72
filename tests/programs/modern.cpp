// Uses much of the language and its library, so that its symbols have every kind of mangling.
#include <algorithm>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>
namespace {
struct Item {
  std::string name;
  int price;
  auto operator<=>(const Item &other) const { return price <=> other.price; }
  template <class T> explicit operator T() const { return T(price); }
  int cost() const & noexcept { return price; }
};
template <class... T> auto sum(T... all) -> decltype((all + ... + 0)) { return (all + ... + 0); }
template <class T, int N> auto first(T (&row)[N]) -> T (&)[N] { return row; }
template <class T> auto maker(T) -> int (*)(int) { return nullptr; }
template <auto V> auto constant() { return V; }
template <class T> auto size_of(T &all) -> decltype(all.size() > sizeof(T) ? 1 : -1) {
  return all.size() ? 1 : -1;
}
} // namespace
int main() {
  std::vector<Item> items{{"b", 2}, {"a", 1}};
  std::make_heap(items.begin(), items.end());
  std::sort(items.begin(), items.end(),
            [](auto &one, auto &other) { return one.name < other.name; });
  std::map<std::string, std::shared_ptr<Item>> index;
  index["a"] = std::make_shared<Item>(items[0]);
  std::variant<int, std::string> either = "text";
  std::function<int(const Item &)> cost = std::bind(&Item::cost, std::placeholders::_1);
  auto owned = std::make_unique<std::optional<std::tuple<int, char>>>(std::tuple(1, 'c'));
  auto span = std::chrono::duration_cast<std::chrono::seconds>(std::chrono::milliseconds(5));
  int row[3] = {};
  std::swap(row[0], first(row)[1]);
  maker(1.0), constant<'x'>(), constant<&Item::cost>(), constant<-3L>(), constant<nullptr>();
  std::visit([]<class T>(const T &) {}, either);
  return sum(cost(items[0]), span.count(), long(items[1]), size_of(items)) == 0;
}
