// Counts the visits of each user in a made-up log. It is the slow program of docs/tutorial.md.
#include <cstdio>
#include <map>
#include <regex>
#include <string>
#include <vector>

std::vector<std::string> make_log(int lines) {
  std::vector<std::string> log;
  log.reserve(lines);
  for (int i = 0; i < lines; i++)
    log.push_back("GET /item/" + std::to_string(i) + " user=u" + std::to_string(i * 7 % 500));
  return log;
}

std::string user_of(const std::string &line) {
  const std::regex pattern("user=([a-z][a-z0-9]*)");
  std::smatch match;
  return std::regex_search(line, match, pattern) ? match.str(1) : "";
}

std::map<std::string, int> count_visits(const std::vector<std::string> &log) {
  std::map<std::string, int> visits;
  for (const std::string &line : log) visits[user_of(line)]++;
  return visits;
}

int main() { std::printf("%zu users\n", count_visits(make_log(50000)).size()); }
