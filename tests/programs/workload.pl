# A mixed load for an interpreter: calls, hashes, strings, sorting and patterns.
use strict;
use warnings;

sub fibonacci {
    my ($n) = @_;
    return $n < 2 ? $n : fibonacci($n - 1) + fibonacci($n - 2);
}

my $total = 0;
for my $turn (1 .. 100) {
    my %counts;
    $counts{ 'w' . $_ * 7919 % 1009 }++ for 1 .. 10_000;
    my $text = join ' ', sort keys %counts;
    $total += (() = $text =~ /w\d*7\b/g) + fibonacci(20);
}
print "$total\n";
