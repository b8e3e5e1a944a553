// OpenSSL's assembly keeps its tables between its instructions, and has conventions of its own.
#include <openssl/aes.h>
#include <openssl/camellia.h>
#include <openssl/md5.h>
#include <openssl/rc4.h>
#include <openssl/sha.h>
#include <openssl/whrlpool.h>
#include <stdio.h>
static unsigned char text[4096], digest[64], iv[16];
#define HASH(name, type) { type state; name##_Init(&state); name##_Update(&state, text, sizeof text); name##_Final(text + 64, &state); }
__attribute__((noipa)) void mix(void) {
    AES_KEY aes; CAMELLIA_KEY camellia; RC4_KEY rc4;
    HASH(MD5, MD5_CTX) HASH(SHA1, SHA_CTX) HASH(SHA256, SHA256_CTX) HASH(SHA512, SHA512_CTX) HASH(WHIRLPOOL, WHIRLPOOL_CTX)
    AES_set_encrypt_key(text + 64, 256, &aes);
    AES_cbc_encrypt(text, text, sizeof text, &aes, iv, AES_ENCRYPT);
    AES_set_decrypt_key(text, 128, &aes);
    AES_cbc_encrypt(text, text, sizeof text, &aes, iv, AES_DECRYPT);
    Camellia_set_key(text, 256, &camellia);
    Camellia_cbc_encrypt(text, text, sizeof text, &camellia, iv, CAMELLIA_ENCRYPT);
    RC4_set_key(&rc4, 16, text);
    RC4(&rc4, sizeof text, text, text);
}
int main(void) {
    for (int i = 0; i < 30; i++) mix();
    for (int i = 0; i < 32; i++) printf("%02x", text[sizeof text - 1 - i]);
}
