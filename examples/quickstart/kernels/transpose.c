// Transposes an n × n matrix in tiles of ROWS × COLUMNS. The best tile depends on the caches.
void transpose(float *restrict out, const float *restrict input, int n) {
    for (long row0 = 0; row0 < n; row0 += ROWS) {
        const long row_end = row0 + ROWS < n ? row0 + ROWS : n;
        for (long column0 = 0; column0 < n; column0 += COLUMNS) {
            const long column_end = column0 + COLUMNS < n ? column0 + COLUMNS : n;
            for (long row = row0; row < row_end; row++)
                for (long column = column0; column < column_end; column++)
                    out[column * n + row] = input[row * n + column];
        }
    }
}
