import typescript from 'typescript-eslint';

const asText = 'Values from a kernel or a notebook are text. Build nodes with element() from views/dom.';

export default typescript.config(...typescript.configs.recommendedTypeChecked, {
  languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
  rules: {
    curly: 'error',
    eqeqeq: 'error',
    // Lumino's signals take a method together with its receiver.
    '@typescript-eslint/unbound-method': 'off',
    'no-restricted-properties': [
      'error',
      ...['innerHTML', 'outerHTML', 'insertAdjacentHTML'].map(property => ({ property, message: asText })),
    ],
  },
});
