// Nearly all its misses are in its own code: rows of a matrix, and then its columns.
enum { SIZE = 300 };

static volatile long matrix[SIZE][SIZE];

int main(void) {
    for (int round = 0; round < 8; round++)
        for (int row = 0; row < SIZE; row++)
            for (int column = 0; column < SIZE; column++) matrix[row][column] += matrix[column][row];
}
