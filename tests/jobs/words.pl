# Builds a concordance of standard input. Each `die` leaves the interpreter's loop by longjmp.
use strict;
use warnings;

my (%lines_of, $rejected);
while (my $line = <STDIN>) {
    my ($number, $rest) = $line =~ /^(\d+) (.*)/ or next;
    eval { die "round\n" if $number % 100 == 0; 1 } or $rejected++;
    push @{ $lines_of{$_} }, $number for grep { length > 2 } split ' ', $rest;
}
my @ranked = sort { @{ $lines_of{$b} } <=> @{ $lines_of{$a} } or $a cmp $b } keys %lines_of;
for my $word (@ranked[0 .. 499]) {
    (my $shape = $word) =~ s/([aeiou]+)/\U$1/g;
    printf "%-10s %6d %5d\n", $shape, scalar @{ $lines_of{$word} }, unpack '%16N*', pack 'N*', @{ $lines_of{$word} };
}
print "$rejected\n";
