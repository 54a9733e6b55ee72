// Truth: geometry::Grid<int>::check(int) is called 100 times and throws 50 times, and each call
// ends with a call of Guard's destructor. A C++20 coroutine calls produce(int) 10 times.
#include "known.h"
#include <coroutine>
#include <cstdio>
#include <stdexcept>
namespace geometry {
struct Guard {
  KEEP ~Guard() { BARRIER(); }
};
template <class T> struct Grid {
  KEEP static void check(T cell) {
    Guard guard;
    if (cell % 2) throw std::range_error("odd");
  }
};
} // namespace geometry
struct Task {
  struct promise_type {
    Task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() {}
  };
  std::coroutine_handle<promise_type> handle;
};
KEEP void produce(int) { BARRIER(); }
Task producer() {
  for (int i = 0; i < 10; i++) {
    produce(i);
    co_await std::suspend_always{};
  }
}
int main() {
  int caught = 0;
  for (int i = 0; i < 100; i++) {
    try {
      geometry::Grid<int>::check(i);
    } catch (const std::range_error &) {
      caught++;
    }
  }
  Task task = producer();
  while (!task.handle.done()) task.handle.resume();
  task.handle.destroy();
  std::printf("%d\n", caught);
}
