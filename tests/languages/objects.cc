// Exceptions, virtual calls through thunks, closures, wide results, coroutines and threads.
// needs: g++=g++ clang++-19=clang-19,libc++-19-dev,libc++abi-19-dev
// runtime: libstdc++ libc++ libgcc_s
// expect: ^tallied$=247
// status: 3
// quick: g++ -std=c++20 $SOURCE -o program -O2
// build: g++ -std=c++20 $SOURCE -o program {-O0|-O3 -flto -march=native|-Os -fno-pie -no-pie|-O2 -static}
// build: clang++-19 -std=c++20 $SOURCE -o program {-O0|-O2 -stdlib=libc++|-Oz -mllvm -enable-ipra}
#include <algorithm>
#include <atomic>
#include <complex>
#include <coroutine>
#include <functional>
#include <future>
#include <iostream>
#include <map>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <thread>
#include <variant>
#include <vector>

#ifdef __clang__
#define APART __attribute__((noinline, weak))
#else
#define APART __attribute__((noipa))
#endif

static std::atomic<long> tally;
extern "C" APART long tallied(long number) {
    tally++;
    return number % 3 ? number * 7 : number / 3;
}

struct Named {
    virtual ~Named() = default;
    virtual std::string name() const = 0;
};
struct Sized : virtual Named {
    virtual std::complex<double> corner(double scale) const = 0;
};
struct Weighed : virtual Named {
    virtual unsigned __int128 weight(long seed) const = 0;
    virtual std::complex<long double> moment(long seed) const { return {seed / 3.0L, seed * 1.5L}; }
};
struct Box : Sized, Weighed {
    std::string name() const override { return "box"; }
    std::complex<double> corner(double scale) const override { return {scale, scale * tallied(2)}; }
    unsigned __int128 weight(long seed) const override { return (unsigned __int128)tallied(seed) << 70 | seed; }
};
struct Crate : Box {
    std::string name() const override { return "crate of " + Box::name(); }
    unsigned __int128 weight(long seed) const override { return Box::weight(seed) * 3 + (seed & 1); }
};

APART void dispatch(const Weighed &thing, unsigned __int128 (Weighed::*method)(long) const) {
    unsigned __int128 sum = 0;
    for (long seed = 0; seed < 10; seed++) sum += (thing.*method)(seed);
    std::cout << thing.name() << ' ' << long(sum >> 64) << ' ' << long(sum) << ' ' << thing.moment(5) << ' '
              << dynamic_cast<const Sized &>(thing).corner(0.5) << '\n';
}

struct Guard {
    long &total;
    ~Guard() { total += tallied(std::uncaught_exceptions() + 1); }
};

APART long descend(int depth, long &total) {
    Guard guard{total};
    if (depth == 0) return total % 2 ? std::vector<long>(1).at(total) : throw total;
    try {
        return descend(depth - 1, total) + 1;
    } catch (long) {
        if (depth % 2) throw;
        std::throw_with_nested(std::runtime_error("nested"));
    }
}

long throw_and_catch(int rounds) {
    long caught = 0;
    for (long round = 0; round < rounds; round++) {
        long total = round;
        try {
            descend(round % 4, total);
        } catch (const std::out_of_range &) {
            caught += total;
        } catch (const std::nested_exception &) {
            caught += 1000;
        } catch (...) {
            caught += 1000000;
        }
    }
    return caught;
}

struct Generator {
    struct promise_type {
        long value;
        Generator get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
        std::suspend_always initial_suspend() { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        std::suspend_always yield_value(long next) { return value = next, std::suspend_always{}; }
        void unhandled_exception() { throw; }
        void return_void() {}
    };
    std::coroutine_handle<promise_type> handle;
};

Generator numbers() {
    for (long number = 0; number < 10; number++) co_yield tallied(number);
    throw std::length_error("no more numbers");
}

std::function<double(double)> compose(int depth) {
    if (depth == 0) return [](double x) { return x / 3; };
    return [inner = compose(depth - 1), depth](double x) { return inner(x + depth) * tallied(depth); };
}

int main() {
    dispatch(Box(), &Weighed::weight);
    dispatch(Crate(), &Weighed::weight);
    std::cout << compose(5)(1.25) << '\n';

    try {
        for (auto handle = numbers().handle; handle.resume(), true;) std::cout << handle.promise().value << ' ';
    } catch (const std::exception &error) {
        std::cout << error.what() << '\n';
    }

    std::map<std::string, std::variant<long, double, std::string>> table;
    std::istringstream text("pear 3 apple 2.5 quince ripe fig 17");
    for (std::string key, word; text >> key >> word;) {
        try {
            if (word.find('.') != word.npos) table[key] = std::stod(word);
            else table[key] = std::stol(word);
        } catch (const std::invalid_argument &) {
            table[key] = word;
        }
    }
    for (auto &row : table) {
        std::visit([&](auto &value) { std::cout << row.first << '=' << value << '\n'; }, row.second);
    }

    std::vector<std::future<long>> results;
    for (int thread = 0; thread < 4; thread++) {
        results.push_back(std::async(std::launch::async, [thread] {
            thread_local auto caught = std::make_unique<long>(throw_and_catch(20 + thread));
            return thread == 2 ? throw std::domain_error(std::to_string(*caught)) : *caught;
        }));
    }
    for (auto &result : results) {
        try {
            std::cout << result.get() << '\n';
        } catch (const std::domain_error &error) {
            std::cout << "thrown: " << error.what() << '\n';
        }
    }
    std::cout << "tallied " << tally << '\n';
    return 3;
}
