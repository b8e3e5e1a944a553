// Prints the day after a date. It is right for every day from 1901 to 1999: docs/diff.md finds out what happens next.
#include <stdio.h>
#include <stdlib.h>

static int is_leap(int year) {
    if (year % 4 != 0)
        return 0;
    if (year % 100 == 0)
        return 0;
    return 1;
}

static int days_in(int month, int year) {
    static const int days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    if (month == 2 && is_leap(year))
        return 29;
    return days[month - 1];
}

int main(int argc, char **argv) {
    int year, month, day;
    if (argc != 2 || sscanf(argv[1], "%d-%d-%d", &year, &month, &day) != 3 || month < 1 || month > 12) {
        fputs("usage: calendar YYYY-MM-DD\n", stderr);
        return EXIT_FAILURE;
    }
    if (++day > days_in(month, year)) {
        day = 1;
        if (++month > 12) {
            month = 1;
            year++;
        }
    }
    printf("%04d-%02d-%02d\n", year, month, day);
}
